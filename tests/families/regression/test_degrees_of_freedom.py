"""The elastic net's degrees of freedom, against the trace of the literal hat matrix."""

import numpy as np
import pytest
import scipy.sparse as sp

import hdcvx as hd
from hdcvx.families.regression.degrees_of_freedom import count_degrees_of_freedom


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("convert", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("first_weight", [0.0, 1.0])
def test_updated_trace_matches_the_hat_matrix_in_any_order(loss, convert, first_weight):
    rng = np.random.default_rng(0)
    X = rng.normal(1.0, size=(20, 60))
    y = X[:, :3] @ [1, -2, 1] + rng.normal(size=20)
    weights = np.append(first_weight, rng.uniform(0.5, 2, 59))
    sample_weight = rng.uniform(0.5, 2, 20)
    problem = hd.elastic_net(
        convert(X),
        y > 0 if loss == "logistic" else y,
        l1_ratio=0.1,
        weights=weights,
        sample_weight=sample_weight,
        loss=loss,
    )
    path = problem.path(problem.lam_max * np.geomspace(0.9, 0.01, 15))
    support_sizes = np.count_nonzero(path.coefs, axis=1)
    assert support_sizes.min() < len(y) < support_sizes.max()
    for index in [*range(15), *rng.permutation(15).tolist()]:
        fit = path[index]
        active = fit.coef != 0
        row_weights = sample_weight / sample_weight.sum()
        if loss == "logistic":
            row_weights = row_weights * fit.predict() * (1 - fit.predict())
        design = np.column_stack([np.ones(20), X[:, active]])
        gram = design.T * row_weights @ design
        ridge = np.diag(np.append(0.0, fit.lam * 0.9 * weights[active]))
        expected = np.trace(np.linalg.solve(gram + ridge, gram)) - 1
        df = count_degrees_of_freedom(problem.data, problem.penalty, fit.lam, fit.coef, active)
        assert df == pytest.approx(expected, rel=1e-8)
