"""The lasso on a Gram matrix, by an active-set Newton method with coordinate descent.

It minimises ½bᵀGb − cᵀb plus the separable terms of `coordinate`. Descent picks the columns that
enter. A Newton step on an updated Cholesky factor then solves for the active ones exactly,
however correlated they are (after Osborne, Presnell and Turlach, 2000). Where updating the factor
would cost more than sweeps, sweeps go first, and on easy problems they converge alone.
"""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import inline_kernel, kernel
from hdcvx.families.regression.kernels.coordinate import (
    L1,
    LOWER,
    RIDGE,
    UPPER,
    get_worst_violation,
    minimize_coordinate,
)
from hdcvx.families.regression.kernels.factor import take_newton_step, update_factor
from hdcvx.families.regression.kernels.group import GroupLayout
from hdcvx.linalg.cholesky import (
    subtract_multiple,
)

BUDGET = 4e8
"""Multiplications between checks of the deadline and of Ctrl-C."""
ACTIVE_SET_STATE = np.dtype(
    [
        ("factor_size", np.int64),
        ("newton_count", np.int64),
        ("sweep_cost", np.float64),
        ("factored_lam", np.float64),
        ("needs_factor", np.int64),
    ]
)
"""The scalars that persist between calls. They start at zero."""
MIN_LAPACK_COLUMNS = 250
"""With more columns than this to add, LAPACK is faster than updating."""


class ActiveSetWorkspace(NamedTuple):
    """A C-ordered Cholesky factor, the int64 indices of its columns, and one `ACTIVE_SET_STATE`."""

    factor: np.ndarray
    order: np.ndarray
    state: np.ndarray

    def discard_hessian(self) -> None:
        """Invalidate what depends on the Gram matrix."""
        self.state[0]["factor_size"] = 0

    def minimize_model(
        self,
        gram: np.ndarray,
        terms: np.ndarray,
        groups: GroupLayout,
        norms: np.ndarray,
        lams: np.ndarray,
        coef: np.ndarray,
        negative_gradient: np.ndarray,
        rtol: float,
        rounding_scale: float,
    ) -> bool:
        """Minimise in place for the one entry of `lams`, and return whether that converged."""
        out = np.empty((1, coef.size))
        completed_count = solve_active_set(
            gram, terms, lams, coef, negative_gradient, self, out, rtol, rounding_scale, BUDGET
        )
        return completed_count > 0


@inline_kernel
def is_active(terms: np.ndarray, j: int, coef: float, norm: float) -> bool:
    """Whether the objective is smooth and curved in coordinate j."""
    inside = terms[LOWER, j] < coef < terms[UPPER, j]
    return inside and (coef != 0.0 or terms[L1, j] == 0.0) and norm > 0.0


@kernel
def solve_active_set(
    gram: np.ndarray,
    terms: np.ndarray,
    lams: np.ndarray,
    coef: np.ndarray,
    negative_gradient: np.ndarray,
    workspace: ActiveSetWorkspace,
    out: np.ndarray,
    rtol: float,
    rounding_scale: float,
    budget: float,
) -> int:
    """Solve for each of `lams` in turn, writing each solution to a row of `out`.

    `coef` and `negative_gradient` = c − G·coef hold the start and are updated in place. `gram` is
    C-ordered, and it and the factor are at least as large as `coef`. `rounding_scale` is about
    √(the quadratic's value at 0). Returns the number of λ completed. It returns early after about
    `budget` multiplications, or with `needs_factor` set to request a factor from LAPACK; another
    call then resumes. An infinite budget always completes.
    """
    factor, order, states = workspace
    state = states[0]
    count = coef.size
    size = state["factor_size"]
    norms = np.empty(count)
    active = np.empty(count)
    has_ridge = False
    for j in range(count):
        norms[j] = math.sqrt(gram[j, j]) if gram[j, j] > 0.0 else 0.0
        has_ridge = has_ridge or terms[RIDGE, j] > 0.0
    for index in range(lams.size):
        lam = lams[index]
        if has_ridge and lam != state["factored_lam"]:
            size = 0
            state["factored_lam"] = lam
        best = np.inf
        stall_count = 0
        just_stepped = False
        while state["newton_count"] < 200 + 10 * count:
            worst = get_worst_violation(
                terms, lam, coef, negative_gradient, norms, rtol, rounding_scale
            )
            if worst <= 1.0 or stall_count > 4:
                break
            state["factor_size"] = size
            if budget <= 0.0:
                return index
            # After a Newton step only the inactive coordinates can lower the objective.
            entering_only = just_stepped or (size > 0 and state["sweep_cost"] == 0.0)
            active_count = 0
            changed_count = 0
            work = 8.0 * count
            for j in range(count):
                was_active = now_active = is_active(terms, j, coef[j], norms[j])
                if not (entering_only and (was_active or not just_stepped)):
                    new = minimize_coordinate(
                        terms, j, lam, coef[j], negative_gradient[j], gram[j, j]
                    )
                    if new != coef[j]:
                        subtract_multiple(negative_gradient, new - coef[j], gram[j])
                        coef[j] = new
                        now_active = is_active(terms, j, new, norms[j])
                        work += count
                active[j] = 1.0 if now_active else 0.0
                active_count += now_active
                changed_count += was_active != now_active
            retained_count = 0
            for i in range(size):
                retained_count += int(active[order[i]])
            budget -= work
            state["sweep_cost"] += work
            just_stepped = False

            update_cost = (
                (1.5 * (size - retained_count) + 0.5 * (active_count - retained_count))
                * active_count
                * active_count
            )
            fresh_cost = active_count * active_count * (active_count / 6.0)
            use_lapack = (
                active_count > MIN_LAPACK_COLUMNS and budget < np.inf and state["needs_factor"] == 0
            )
            if use_lapack:
                fresh_cost = fresh_cost / 6.0 + 40.0 * active_count * active_count
            cost = update_cost if update_cost < fresh_cost else fresh_cost
            if cost > 2.0 * state["sweep_cost"] + 2.0 * active_count * count:
                continue
            if fresh_cost < update_cost:
                size = 0
                if use_lapack:
                    state["needs_factor"] = 1
                    return index
            size = update_factor(gram, terms, lam, active, factor, order, size)
            size = take_newton_step(
                gram, terms, lam, coef, negative_gradient, factor, order, size, abs(budget) + 1e7
            )
            budget -= cost + active_count * (
                count + active_count + 2.0 * active_count * (active_count - size)
            )
            state["sweep_cost"] = 0.0
            state["needs_factor"] = 0
            just_stepped = True
            state["newton_count"] += 1
            stall_count = (
                stall_count + 1 if worst > best / 2 and (changed_count == 0 or worst < 1e3) else 0
            )
            best = worst if worst < best or changed_count > 0 else best
        state["sweep_cost"] = 0.0
        state["newton_count"] = 0
        for j in range(count):
            out[index, j] = coef[j]
    state["factor_size"] = size
    return lams.size


@kernel
def solve_weighted_lasso(
    gram: np.ndarray,
    weights: np.ndarray,
    lam: float,
    coef: np.ndarray,
    negative_gradient: np.ndarray,
    rtol: float,
    rounding_scale: float,
    budget: float,
) -> bool:
    """`solve_active_set` for λ Σ weights·|b| with a new workspace; False if `budget` ran out."""
    count = coef.size
    terms = np.zeros((4, count))
    for j in range(count):
        terms[L1, j] = weights[j]
        terms[LOWER, j] = -np.inf
        terms[UPPER, j] = np.inf
    workspace = ActiveSetWorkspace(
        np.empty((count, count)), np.empty(count, np.int64), np.zeros(1, ACTIVE_SET_STATE)
    )
    lams = np.full(1, lam)
    out = np.empty((1, count))
    for _ in range(2):  # The first call may return only to request a factor; the second builds it.
        if solve_active_set(
            gram, terms, lams, coef, negative_gradient, workspace, out, rtol, rounding_scale, budget
        ):
            return True
    return False
