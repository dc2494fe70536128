import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.stats import false_discovery_control

import hdcvx as hd
from problems._graphs import simulate_autoregressive
from problems.edge_coverage import SETTINGS, estimate_coverage


def make_observations(n=200, p=5):
    return simulate_autoregressive(np.random.default_rng(0), n, p, 0.6)


def compute_partial_correlations(S):
    theta = np.linalg.inv(S)
    roots = np.sqrt(theta.diagonal())
    return (-theta / np.outer(roots, roots))[np.triu_indices(len(S), 1)]


def test_tall_gaussian_data_give_fishers_intervals():
    X = make_observations(20_000)
    result = hd.debiased_edges(hd.graphical_lasso(X, 0.3).solve())
    expected = compute_partial_correlations(np.cov(X.T))
    assert_allclose(result.coef, expected, atol=1e-12)
    half_widths = np.diff(np.arctanh(result.conf_int())) / 2
    assert_allclose(half_widths, 1.96 / np.sqrt(len(X) - 6), rtol=0.03)
    assert_allclose(result.adjusted_p_values("bh"), false_discovery_control(result.p_values))


@pytest.mark.parametrize("options", [{}, {"correlation": "spearman", "missing": "pairwise"}])
def test_standard_errors_match_the_sampling_distribution_with_heavy_tails(options):
    rng = np.random.default_rng(1)

    def simulate():
        X = simulate_autoregressive(rng, 1000, 3, 0.7) * rng.choice([1.0, 3.0], (1000, 1))
        if options:
            X[rng.random(X.shape) < 0.2] = np.nan
        return hd.graphical_lasso(X, **options)

    expected = np.std([compute_partial_correlations(simulate().data.S) for _ in range(600)], axis=0)
    std_errors = np.mean([hd.debiased_edges(simulate()).std_error for _ in range(5)], axis=0)
    assert_allclose(std_errors, expected, rtol=0.12)


@pytest.mark.parametrize("name", ["chain, 0.4", "hubs of 9 edges, 0.28", "cliques of 5, 0.2"])
def test_coverage_with_more_columns_than_rows(name):
    null, active, width, _ = estimate_coverage(np.random.default_rng(0), SETTINGS[name], 2, 400)
    assert null >= 0.93
    assert active >= 0.88
    assert width < 1.1 * 2 * 1.96 / np.sqrt(300)


@pytest.mark.parametrize("shape", [(200, 5), (40, 60)])
def test_result_does_not_depend_on_units_or_the_form_of_the_input(shape):
    X = make_observations(*shape)
    expected = hd.debiased_edges(X).conf_int()
    rescaled = X * np.logspace(-6, 6, shape[1])
    for graph in (rescaled, X + 1e5, sp.csr_array(X), hd.neighborhood_selection(X, 0.1).solve()):
        assert_allclose(hd.debiased_edges(graph).conf_int(), expected, atol=1e-7)


def test_tables_and_plot_name_the_pairs():
    frame = pd.DataFrame(make_observations(p=3), columns=["<a>", "b", "c"])
    result = pickle.loads(pickle.dumps(hd.debiased_edges(frame)))
    table = result.to_frame(0.9)
    assert list(zip(table.source, table.target, strict=True)) == [
        ("<a>", "b"),
        ("<a>", "c"),
        ("b", "c"),
    ]
    assert_allclose(table[["lower", "upper"]], result.conf_int(0.9))
    assert (table.p_holm < 0.01).tolist() == [True, False, True]
    assert "&lt;a&gt; – b" in result._repr_html_()
    assert result.plot().get_yticklabels()[-1].get_text() == "<a> – c"


@pytest.mark.parametrize("shape", [(200, 5), (40, 60)])
def test_degenerate_columns_are_named(shape):
    frame = pd.DataFrame(make_observations(*shape))
    for column in (frame[0], 1.0):
        with pytest.raises(ValueError, match=r"'extra'.*constant or exactly collinear"):
            hd.debiased_edges(frame.assign(extra=column))


def test_other_input_is_refused():
    X = make_observations()
    with pytest.raises(ValueError, match="not cov"):
        hd.debiased_edges(hd.graphical_lasso(cov=np.eye(2)))
    with pytest.raises(TypeError, match="Pseudolikelihood"):
        hd.debiased_edges(hd.ising(X > 0))
    with pytest.raises(ValueError, match="at least 10 rows"):
        hd.debiased_edges(X[:5])
    with pytest.raises(MemoryError, match="5,000"):
        hd.debiased_edges(hd.neighborhood_selection(np.eye(2, 5001)))
