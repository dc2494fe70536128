"""What must hold for every factory in `hdcvx.examples` and every solver.

HDCVX_EXAMPLES sets the number of examples for each test and factory, and HDCVX_SEED their seed.
"""

import copy
import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import assume, given, seed, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import hdcvx as hd
from hdcvx.core.dispatch import certify
from hdcvx.core.solver_selection import list_solver_names
from hdcvx.examples import EXAMPLES, Sample, with_moderate_lam

ORDERED = {
    name
    for name in EXAMPLES
    if name.startswith(("fused", "trend", "Potts", "change", "regression c"))
}
BY_POSITION = {"group lasso", "basis pursuit", "functional regression", "matrix completion"}
NO_INTERCEPT = {"functional regression", "matrix completion"}
# A ridge term has other units than the ℓ1 term that shares its λ, or has a λ of its own.
NOT_HOMOGENEOUS = {"elastic net", "ridge", "functional regression"}
TAKES_SPARSE = {
    name for name in EXAMPLES if name.startswith(("lasso", "elastic", "group", "least"))
}
TAKES_SPARSE |= {"Dantzig selector", "fused lasso, design", "best subset"}

ODDITIES = {
    "none": lambda s: s,
    "heavy tails": lambda s: Sample(s.X**3, s.y**3, s.Y**3),
    "ties": lambda s: Sample(np.round(s.X), np.round(s.y), np.round(s.Y)),
    "duplicate column": lambda s: replace(s, X=np.c_[s.X, s.X[:, 0]]),
    "constant column": lambda s: replace(s, X=np.c_[s.X, np.full(len(s.y), 0.1)]),
    "zero column": lambda s: replace(s, X=np.c_[np.zeros(len(s.y)), s.X]),
    "nearly collinear": lambda s: replace(s, X=s.X[:, :1] + 1e-3 * s.X),
    "mixed units": lambda s: replace(s, X=s.X * np.logspace(-2, 2, s.X.shape[1])),
    "constant response": lambda s: replace(s, y=np.full_like(s.y, 0.3), Y=np.full_like(s.Y, 0.3)),
}

every_factory = pytest.mark.parametrize("name", EXAMPLES)
seeds = st.integers(0, 2**31)


def examples(test):
    chosen = settings(max_examples=int(os.environ.get("HDCVX_EXAMPLES", "6")), derandomize=False)
    return seed(int(os.environ.get("HDCVX_SEED", "0")))(chosen(test))


def pick(problem, choice):
    names = list_solver_names(problem)
    return names[choice % len(names)]


def fitted(name, sample, choice=0):
    problem = with_moderate_lam(EXAMPLES[name](sample))
    fit = problem.solve(pick(problem, choice))
    assert fit.status == "optimal" and fit.certified
    return fit


def is_separable(X, signs):
    """Whether some predictor is zero where `signs` is, agrees with it elsewhere, and is not 0."""
    varying = X[:, np.ptp(X, axis=0) > 0]
    rows = np.c_[np.ones(len(X)), (varying - varying.mean(axis=0)) / varying.std(axis=0)]
    margins = signs[:, None] * rows
    fixed = (signs == 0)[:, None] * rows
    zeros = np.zeros(len(X))
    return linprog(-margins.sum(axis=0), -margins, zeros, fixed, zeros, (-1, 1)).fun < -1e-8


def are_classes_separable(X, labels):
    """Whether some predictors never rank a row's class below another, and are not all equal."""
    varying = X[:, np.ptp(X, axis=0) > 0]
    rows = np.c_[np.ones(len(X)), (varying - varying.mean(axis=0)) / varying.std(axis=0)]
    indicators = 1.0 * (labels[:, None] == np.unique(labels))
    contrasts = indicators[:, None] - np.eye(indicators.shape[1])
    margins = np.vstack([np.kron(a, b) for a, b in zip(contrasts, rows, strict=True)])
    return linprog(-margins.sum(axis=0), -margins, 0 * margins[:, 0], bounds=(-1, 1)).fun < -1e-8


def get_expected_error(name, sample, lam):
    """The error that the data justify, decided without hdcvx; None if there is an answer."""
    X, y = sample.X, sample.y
    if name == "basis pursuit":
        rows = np.c_[np.ones(len(y)), X][:3]
        is_consistent = np.linalg.matrix_rank(np.c_[rows, y[:3]]) == np.linalg.matrix_rank(rows)
        return None if is_consistent else hd.InfeasibleError
    is_unbounded = False
    if name.endswith("graphical lasso"):
        is_unbounded = any(
            not np.ptp(rows, axis=0).all()
            or (lam == 0 and np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(rows.T)))[0] < 1e-12)
            for rows in (sample.split_rows() if name.startswith("joint") else [X])
        )
    elif name == "lasso, logistic" and lam == 0:
        is_unbounded = is_separable(X, np.where(y > np.median(y), 1.0, -1.0))
    elif name in ("lasso, Poisson", "lasso, Tweedie", "lasso, negative binomial") and lam == 0:
        is_unbounded = is_separable(X, -1.0 * (np.argsort(np.argsort(y)) < 4))
    elif name == "lasso, multinomial" and lam == 0:
        is_unbounded = are_classes_separable(X, sample.Y.argmax(axis=1))
    elif name == "Ising" and lam == 0:
        spins = np.where(np.median(X, axis=0) < X, 1.0, -1.0)
        is_unbounded = any(
            is_separable(np.delete(spins, node, axis=1), spins[:, node])
            for node in np.flatnonzero(np.ptp(spins, axis=0))
        )
    return hd.UnboundedError if is_unbounded else None


def same_objective(first, second):
    assert abs(first.objective - second.objective) <= 3e-6 * max(abs(first.objective), 1)


@every_factory
@examples
@given(
    key=seeds,
    n=st.sampled_from([1, 2, 5, 12, 30]),
    p=st.sampled_from([1, 2, 4, 7]),
    oddity=st.sampled_from(list(ODDITIES)),
    fraction=st.sampled_from([0, 1e-3, 0.1, 0.6, 1, 3]),
    choice=st.integers(1, 2),
)
def test_solvers_agree_within_their_gaps(name, key, n, p, oddity, fraction, choice):
    sample = ODDITIES[oddity](Sample.draw(key, n, p))
    before = copy.deepcopy(sample)
    lam = None
    try:
        problem = with_moderate_lam(EXAMPLES[name](sample), fraction)
        lam = problem.lam
        fit = problem.solve()
    except (hd.UnboundedError, hd.InfeasibleError) as error:
        assert type(error) is get_expected_error(name, sample, lam)
        return
    except ValueError as error:
        assert type(error) is ValueError and (n < 5 or p < 4 or oddity != "none"), error
        assume(False)
    other = problem.solve(pick(problem, choice))
    slack = 1e-10 * (abs(fit.objective) + 1e-6)
    assert fit.gap >= 0 and other.gap >= 0 and fit.certified and other.certified
    assert fit.objective - fit.gap <= other.objective + slack
    assert other.objective - other.gap <= fit.objective + slack
    assert problem.objective(fit.coef) == pytest.approx(fit.objective, rel=1e-7, abs=1e-9)
    assert all(
        np.array_equal(a, b)
        for a, b in zip(vars(sample).values(), vars(before).values(), strict=True)
    )


@every_factory
@examples
@given(key=seeds, size=st.floats(-8, 0))
def test_the_gap_of_a_perturbed_point_bounds_its_error(name, key, size):
    fit = fitted(name, Sample.draw(key, 20, 5))
    noise = 10**size * np.random.default_rng(key).normal(size=fit.coef.shape)
    if fit.problem.data.symmetric or name.endswith("graphical lasso"):
        noise = (noise + noise.mT) / 20
    if not fit.problem.penalty.convex:
        assert not fit.problem.objective(fit.coef + noise) < fit.objective * (1 - 1e-12)
        return
    coef = np.where(fit.coef == 0, 0, fit.coef + noise)
    start = hd.core.registry.get_family(fit.problem).make_start(fit.problem, coef)
    for point in (start, replace(start, dual=fit.point.dual)):
        certificate = certify(fit.problem, point)
        if certificate.feasible and np.isfinite(certificate.objective):
            assert certificate.gap >= 0
            assert certificate.objective - certificate.gap <= fit.objective + 1e-10 * abs(
                fit.objective
            )


@every_factory
@examples
@given(key=seeds, a=st.integers(-8, 8), b=st.integers(-8, 8), choice=st.integers(0, 2))
def test_units_only_rescale_the_answer(name, key, a, b, choice):
    sample = Sample.draw(key, 20, 5)
    scaled = fitted(
        name, Sample(sample.X * 10.0**b, sample.y * 10.0**a, sample.Y * 10.0**a), choice
    )
    fit = fitted(name, sample)
    if name in NOT_HOMOGENEOUS or not fit.coef.any():
        return
    power = round(np.log10(np.abs(scaled.coef).max() / np.abs(fit.coef).max()))
    assert power in (0, a, -b, a - b, -2 * b)
    if name != "Dantzig selector":  # Its objective is inf a rounding error outside its constraint.
        assert fit.problem.objective(scaled.coef / 10.0**power) == pytest.approx(
            fit.objective, rel=3e-6
        )
    np.testing.assert_allclose(
        scaled.coef / 10.0**power, fit.coef, atol=2e-2 * np.abs(fit.coef).max()
    )


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in NO_INTERCEPT])
@examples
@given(key=seeds, choice=st.integers(0, 2))
def test_offsets_change_nothing(name, key, choice):
    # On this grid the sums with 1e9 are exact, so both problems hold the same data.
    exact = [np.round(each * 2**16) / 2**16 for each in vars(Sample.draw(key, 20, 5)).values()]
    offsets = (0.0 if name == "fused lasso, design" else 1e9, 1e9, 1e9)
    moved = Sample(*(each + offset for each, offset in zip(exact, offsets, strict=True)))
    same_objective(fitted(name, Sample(*exact)), fitted(name, moved, choice))


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in BY_POSITION])
@examples
@given(key=seeds, choice=st.integers(0, 2))
def test_order_changes_nothing(name, key, choice):
    sample, rng = Sample.draw(key, 20, 5), np.random.default_rng(key)
    rows, columns = rng.permutation(20), rng.permutation(5)
    if name in ORDERED:
        rows, columns = np.arange(20)[::-1], np.arange(5)[::-1]
    fit = fitted(name, sample)
    moved = Sample(sample.X[rows][:, columns], sample.y[rows], sample.Y[rows])
    problem = EXAMPLES[name](moved).with_lam(fit.lam)
    if name == "regression change points":  # Its other penalty is chosen on odd and even rows.
        problem = hd.regression_change_points(moved.X, moved.y, fit.lam, fit.gamma)
    same_objective(fit, problem.solve(pick(problem, choice)))


@every_factory
@examples
@given(key=seeds)
def test_frames_sparse_matrices_and_memory_order_agree(name, key):
    sample = Sample.draw(key, 20, 5)
    sample = replace(sample, X=np.where(np.abs(sample.X) < 0.3, 0, sample.X))
    fit = fitted(name, sample)
    forms = [
        Sample(*map(np.asfortranarray, vars(sample).values())),
        replace(sample, y=pd.Series(sample.y)),
    ]
    if name != "functional regression":
        forms.append(replace(forms[1], X=pd.DataFrame(sample.X, columns=list("abcde"))))
    if name in TAKES_SPARSE:
        forms.append(replace(sample, X=sp.csr_matrix(sample.X)))
    for form in forms:
        same_objective(fit, fitted(name, form))


def test_rounded_coefficients_keep_changes_in_the_intercept_alone():
    fit = fitted("regression change points", Sample.draw(8, 20, 5))
    assert fit.problem.objective(fit.coef * (1 + 1e-12)) == pytest.approx(fit.objective)
