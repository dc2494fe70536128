"""Substituting variables that a constraint defines, such as r in r = y − Xβ."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Term
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.composite.reduction.step import (
    Part,
    Step,
    count_entries,
    drop_columns,
    is_equality,
    is_inequality,
    take_part,
)

MAX_CANDIDATES = 3
"""An equation that could define more variables than this, such as Σw = 1, defines none."""
MIN_SPLITTING_ROWS = 4


def _split_rows(term: Term, index: int, is_touched: Array) -> list[Part]:
    """A term's rows that change, apart from the others, whose argument stays as simple as it is."""
    function = term.function
    if isinstance(function, GroupNorm):
        is_touched = function.groups.expand(function.groups.sum(is_touched) > 0)
    elif not function.is_separable:
        return [Part(term, index)]
    return take_part(term, index, is_touched) + take_part(term, index, ~is_touched)


def _substitute(problem: CompositeProblem, index: int, rows: Array, columns: Array) -> Step:
    """Solve each of the `rows` of a constraint, as an equation, for its entry of `columns`."""
    constraint = problem.terms[index]
    pivots = constraint.argument.matrix[rows, columns]
    definition = drop_columns(constraint.argument, columns).take_rows(rows, -1 / pivots)
    weights = problem.linear[columns]
    parts = []
    for number, term in enumerate(problem.terms):
        if number == index:
            parts += take_part(term, index, ~np.isin(np.arange(term.function.size), rows))
            continue
        for part in _split_rows(term, number, np.diff(term.argument.matrix[:, columns].indptr) > 0):
            argument, tilt = part.term.argument, part.term.tilt
            if (factors := sparse.csr_array(argument.matrix[:, columns])).nnz:
                is_one_to_one = factors.nnz == argument.row_count == len(set(factors.indices))
                is_tiltable = term.function.is_smooth or not term.function.is_finite
                if argument.selection and is_one_to_one and is_tiltable and weights.any():
                    # A linear cost stays with its variables' term, where the certificate needs it.
                    tilt = (0 if tilt is None else tilt) + weights[factors.indices] / factors.data
                    weights[factors.indices] = 0.0
                argument = drop_columns(argument, columns) + definition.multiply_sparse(factors)
            parts.append(part._replace(term=replace(part.term, argument=argument, tilt=tilt)))

    def complete(x: Array, duals: list[Array], _: list[Array]) -> None:
        x[columns] = definition.evaluate(x)
        duals[index][rows] = -problem.get_residual(duals)[columns] / pivots

    linear = problem.linear + definition.apply_adjoint(weights)
    constant = problem.constant + float(weights @ definition.offset)
    return Step(problem, parts, columns, linear, constant, complete)


def _rank_columns(users: list[Term], columns: Array) -> tuple[int, ...] | None:
    """Lower for variables whose substitution costs less; None if it would only split a term."""
    users = [term for term in users if term.argument.column_norms[columns].any()]
    if len(columns) < MIN_SPLITTING_ROWS and any(
        np.delete(term.argument.column_norms, columns).any() for term in users
    ):
        return None
    return (
        sum(term.argument.selection is None for term in users),
        sum(not term.function.is_separable for term in users),
        sum(not term.function.is_smooth for term in users),
    )


def eliminate_defined(problem: CompositeProblem) -> Step | None:
    """Substitute a block of consecutive variables, of which each row of an equation defines one."""
    for index, term in enumerate(problem.terms):
        if not is_equality(term.function):
            continue
        matrix, count = term.argument.matrix, term.function.size
        if not term.argument.products and np.diff(matrix.indptr).min() < 2:
            continue
        is_candidate = count_entries([term], problem.size) == 1
        is_candidate &= np.isfinite(count_entries(problem.terms, problem.size))
        rows, columns = matrix.tocoo().coords
        diagonals, lengths = np.unique((columns - rows)[is_candidate[columns]], return_counts=True)
        if len(starts := diagonals[lengths == count]) > MAX_CANDIDATES:
            continue
        users = [each for each in problem.terms if each is not term]
        ranks = [(_rank_columns(users, start + np.arange(count)), start) for start in starts]
        if ranked := [(rank, start) for rank, start in ranks if rank is not None]:
            return _substitute(problem, index, np.arange(count), min(ranked)[1] + np.arange(count))
    return None


def eliminate_active(problem: CompositeProblem) -> Step | None:
    """Substitute the variables that their cost pushes against their only constraint."""
    is_single = (count_entries(problem.terms, problem.size) == 1) & (problem.linear != 0)
    for index, term in enumerate(problem.terms):
        if is_inequality(term.function) and term.tilt is None:
            entries = term.argument.matrix.tocoo()
            is_pivot = is_single[entries.col] & (entries.data * problem.linear[entries.col] < 0)
            is_pivot &= np.bincount(entries.row, is_single[entries.col])[entries.row] == 1
            if is_pivot.any():
                return _substitute(problem, index, entries.row[is_pivot], entries.col[is_pivot])
    return None
