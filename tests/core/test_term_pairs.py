"""Every data term with every penalty: the optimum of `to_cvxpy()`, or a refusal."""

import numpy as np
import pytest

import hdcvx as hd
from hdcvx import losses, penalties

RNG = np.random.default_rng(7)
X = RNG.normal(size=(30, 4)) + 0.5
Y = 1 + X @ [1.0, 1.0, 0.0, -1.0] + RNG.normal(size=30)
CURVES = np.outer(Y, np.linspace(0, 1, 4)) + RNG.normal(size=(30, 4))

VECTOR_DATA = {
    "squared": lambda: losses.Regression(X, Y),
    "logistic": lambda: losses.Regression(X, Y > 1.5, "logistic"),
    "poisson": lambda: losses.Regression(X, np.round(np.abs(Y)), "poisson"),
    "huber": lambda: losses.Regression(X, Y, "huber"),
    "quantile": lambda: losses.Regression(X, Y, losses.Quantile(0.3)),
    "sqrt": lambda: losses.Regression(X, Y, "sqrt"),
    "hinge": lambda: losses.Regression(X, Y > 1.5, "hinge"),
    "gamma": lambda: losses.Regression(X, np.abs(Y), "gamma"),
    "tweedie": lambda: losses.Regression(X, np.round(np.abs(Y)), "tweedie"),
    "negative binomial": lambda: losses.Regression(
        X, np.round(np.abs(Y)), losses.NegativeBinomial(0.5)
    ),
    "cox": lambda: losses.Regression(X, np.c_[np.abs(Y), np.arange(30) % 4 > 0], "cox"),
    "LeastSquares": lambda: losses.LeastSquares(X, Y),
    "SummedSquares": lambda: losses.SummedSquares(X, Y),
    "Signal": lambda: losses.Signal(Y[:4]),
}
MATRIX_DATA = {
    "image": lambda: losses.Signal(X[:4]),
    "Observed": lambda: losses.Observed(np.where(np.eye(4) > 0, np.nan, X[:4])),
    "GaussianLikelihood": lambda: losses.GaussianLikelihood(X),
    "NodewiseLeastSquares": lambda: losses.NodewiseLeastSquares(X),
    "Pseudolikelihood": lambda: losses.Pseudolikelihood(np.sign(X - 0.5)),
    "Curves": lambda: losses.Curves(CURVES, Z=X),
}
DATA = VECTOR_DATA | MATRIX_DATA
PENALTIES = {
    "L1": penalties.L1,
    "ElasticNet": penalties.ElasticNet,
    "GroupNorms": lambda: penalties.GroupNorms([0, 0, 1, 1]),
    "Fused": lambda: penalties.Fused(sparsity=0.02),
    "L1Ball": lambda: penalties.L1Ball(1.5),
    "NuclearNorm": penalties.NuclearNorm,
    "RowNorms": penalties.RowNorms,
    "EdgeL1": penalties.EdgeL1,
    "NeighbourL1": penalties.NeighbourL1,
    "L0": penalties.L0,
    "Changes": penalties.Changes,
    "L2": penalties.L2,
    "SquaredL2": penalties.SquaredL2,
    "LInf": penalties.LInf,
    "TopK": lambda: penalties.TopK(2),
    "LogSumExp": penalties.LogSumExp,
    "Linear": lambda: penalties.Linear(0.1) + penalties.L2(),
    "Box": lambda: penalties.Box(-0.2, 0.5),
    "NormBall": lambda: penalties.NormBall(1.5),
    "Simplex": penalties.Simplex,
    "SortedL1": lambda: penalties.SortedL1([2.0, 1.0, 1.0, 0.5]),
    "OverlappingGroups": lambda: penalties.OverlappingGroups([[0, 1, 2], [2, 3]]),
    "AffineSet": lambda: penalties.AffineSet(np.ones((1, 4)), 1.0) + penalties.L2(),
    "RowGroups": penalties.RowGroups,
    "IsotropicTV": penalties.IsotropicTV,
    "Trace": lambda: penalties.Trace() + 3 * penalties.L2(),
    "NegativeLogDet": lambda: penalties.NegativeLogDet() + penalties.L2(),
    "Semidefinite": lambda: penalties.Semidefinite() + penalties.L2(),
    "MCP": penalties.MCP,
    "SCAD": penalties.SCAD,
}
COMPATIBLE_DATA = {
    **dict.fromkeys(PENALTIES, DATA),
    "SortedL1": VECTOR_DATA,
    **dict.fromkeys(["NuclearNorm", "RowNorms", "RowGroups"], MATRIX_DATA),
    **dict.fromkeys(["Trace", "NegativeLogDet", "Semidefinite"], MATRIX_DATA),
    "EdgeL1": ["GaussianLikelihood"],
    "NeighbourL1": ["NodewiseLeastSquares", "Pseudolikelihood"],
    "L0": ["squared", "LeastSquares"],
    "Changes": ["Signal", "image"],
    **dict.fromkeys(["MCP", "SCAD"], VECTOR_DATA.keys() - {"quantile", "sqrt", "hinge", "Signal"}),
}
LAM = 0.1


def enumerate_optimum(problem):
    """The least objective over all supports, or all segmentations, of four coefficients."""
    masks = [np.array([bits >> j & 1 for j in range(4)], dtype=bool) for bits in range(16)]
    if isinstance(problem.penalty, penalties.L0):
        designs = [np.c_[np.ones(30), X[:, mask]] for mask in masks]
        return min(np.linalg.lstsq(A, Y)[1][0] / 60 + LAM * (A.shape[1] - 1) for A in designs)
    splits = [np.split(problem.data.y, np.flatnonzero(mask)) for mask in masks[::2]]
    return min(
        sum(((part - part.mean(axis=0)) ** 2).sum() / 2 + LAM for part in parts) - LAM
        for parts in splits
    )


def test_the_tables_cover_every_exported_term():
    regressions = [make() for make in DATA.values()]
    covered = {type(each).__name__ for each in regressions} | {"DataFit", "Loss"}
    covered |= {type(each.loss).__name__ for each in regressions if hasattr(each, "loss")}
    assert covered - {"CoxRegression"} == set(losses.__all__)  # `Regression` returns that type.
    assert {*PENALTIES, "Penalty"} == set(penalties.__all__)


@pytest.mark.parametrize("penalty_name", PENALTIES)
@pytest.mark.parametrize("data_name", DATA)
def test_pair_is_solved_or_refused(data_name, penalty_name):
    data, penalty = DATA[data_name](), PENALTIES[penalty_name]()
    if data_name not in COMPATIBLE_DATA[penalty_name]:
        with pytest.raises(
            (TypeError, ValueError, hd.SolverError), match=r"pass|pair|need|for a|cannot"
        ):
            hd.Problem(data, penalty, LAM).solve()
        return
    problem = hd.Problem(data, penalty, LAM)
    fit = problem.solve()
    if isinstance(penalty, (penalties.MCP, penalties.SCAD)):
        assert fit.status == "stationary"
        neighbors = fit.coef + 1e-3 * np.vstack([np.eye(4), -np.eye(4)])
        assert min(map(problem.objective, neighbors)) > fit.objective
        return
    if penalty.convex:
        literal = problem.to_cvxpy()
        expected = literal.solve("CLARABEL")
    else:
        expected = enumerate_optimum(problem)
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(expected, rel=1e-5)
    # The term that the user passed, and not only the one that the problem holds.
    assert data.value(fit.coef) + problem.penalty.total(fit.coef, LAM) == pytest.approx(
        expected, 1e-5
    )


def test_constraint_data_takes_no_other_penalty():
    with pytest.raises(TypeError, match="does not combine"):
        hd.Problem(hd.dantzig_selector(X, Y).data, penalties.L1(), LAM)


@pytest.mark.parametrize("penalty", [penalties.L1(), penalties.ElasticNet(0.3)])
def test_summed_squares_tunes_like_the_mean_at_a_scaled_lam(penalty):
    summed = hd.Problem(losses.SummedSquares(X, Y), penalty)
    mean = hd.Problem(losses.Regression(X, Y), penalty)
    lams = np.array([1.0, 0.3, 0.05])
    assert summed.lam_max == pytest.approx(30 * mean.lam_max)
    scores = summed.cross_validate(lams=30 * lams, tol=1e-10).scores
    assert scores == pytest.approx(mean.cross_validate(lams=lams, tol=1e-10).scores, rel=1e-4)
    selection, expected = summed.select("bic", 30 * lams), mean.select("bic", lams)
    assert selection.df == pytest.approx(expected.df, rel=1e-4)
    assert selection.scores == pytest.approx(expected.scores, rel=1e-3)
