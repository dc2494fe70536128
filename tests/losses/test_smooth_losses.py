"""The compiled losses and their exp and log, against NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import hdcvx as hd
from hdcvx.linalg import elementary


@given(st.floats(-708, 709))
def test_exp(x):
    assert elementary.exp(x) == pytest.approx(np.exp(x), rel=4e-16 * (2 + abs(x)), abs=0)


@given(st.floats(-700, 700))
def test_logarithms(power):
    x = float(np.exp(power))
    assert elementary.log(x) == pytest.approx(np.log(x), rel=1e-15, abs=0)
    assert elementary.log1p(x) == pytest.approx(np.log1p(x), rel=1e-15, abs=0)


def test_values_and_derivatives_far_into_the_tails():
    eta = np.concatenate([-np.geomspace(1e-8, 600, 50), np.geomspace(1e-8, 600, 50)])
    logistic = hd.losses.Logistic()
    y = np.zeros(100)
    for actual, expected in [
        (logistic.value(eta, y), np.logaddexp(0, eta)),
        (logistic.value(eta, 1 - y), np.logaddexp(0, -eta)),
        (logistic.gradient(eta, 1 - y), -special.expit(-eta)),
        (logistic.curvature(eta, y), special.expit(eta) * special.expit(-eta)),
        (hd.losses.Poisson().value(eta / 10, y + 1), np.exp(eta / 10) - eta / 10),
        (hd.losses.Huber(2.0).value(eta, y), special.huber(2.0, eta)),
    ]:
        np.testing.assert_allclose(actual, expected, rtol=1e-12)
