"""How often the de-biased lasso's 95% intervals contain the true value, at n = 300 and p = 400.

Five coefficients are active. Each replication draws a new AR(0.5) design, and estimates them, a
null neighbour of each and ten other null coefficients. The full study is
`python -m problems.interval_coverage 200`.
"""

import sys
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit, log_ndtr, ndtr
from scipy.stats import poisson

import hdcvx as hd
from problems._figures import save_figure
from problems._graphs import simulate_autoregressive

EFFECT_SIZES = {"squared": 1.0, "logistic": 1.0, "poisson": 0.4, "cox": 0.6}
SIGNS = np.array([1, -1, 1, -1, 1])
CLUSTER_SIZE = 6
SETTINGS = [
    ("squared", "independent"),
    ("squared", "heteroskedastic"),
    ("squared", "clustered"),
    ("logistic", "independent"),
    ("logistic", "clustered"),
    ("poisson", "independent"),
    ("poisson", "heteroskedastic"),
    ("poisson", "clustered"),
    ("cox", "independent"),
    ("cox", "heteroskedastic"),
    ("cox", "clustered"),
]


class Coverage(NamedTuple):
    """The fractions of intervals that cover, and their mean width."""

    null: float
    active: float
    width: float


def simulate_response(rng, loss, eta, latent, spread):
    """Transform standard normal `latent`, so that its dependence leaves the marginal model true.

    A non-zero `spread` makes the variance, or for the Cox loss the censoring, vary by row.
    """
    if loss == "squared":
        return eta + latent * np.sqrt(np.where(spread == 0, 1.0, 0.2 + 0.8 * spread**2))
    if loss == "logistic":
        return 1.0 * (ndtr(latent) < expit(eta))
    if loss == "poisson":
        variance = np.maximum(0.3 * spread**2, 1e-9)
        return poisson.ppf(ndtr(latent), np.exp(eta) * rng.gamma(1 / variance, variance))
    times = -log_ndtr(latent) / np.exp(eta)
    censoring_times = rng.exponential(3 * np.exp(spread))
    return np.c_[np.minimum(times, censoring_times), times <= censoring_times]


def estimate_coverage(rng, loss, noise, replications, n=300, p=400):
    """Simulate one setting. In a cluster, the columns and the noise have correlation 0.5."""
    active = np.arange(5) * (p // 5)
    columns = np.r_[active, active + 1, active + p // 15, active + p // 8]
    truth = np.zeros(p)
    truth[active] = EFFECT_SIZES[loss] * SIGNS
    clusters = np.arange(n) // CLUSTER_SIZE if noise == "clustered" else None
    intervals = []
    for _ in range(replications):
        X = simulate_autoregressive(rng, n, p, 0.5)
        latent = rng.normal(size=n)
        if clusters is not None:
            X = (X + simulate_autoregressive(rng, n, p, 0.5)[clusters]) / np.sqrt(2)
            latent = (latent + rng.normal(size=n)[clusters]) / np.sqrt(2)
        y = simulate_response(rng, loss, X @ truth, latent, X[:, 0] * (noise == "heteroskedastic"))
        result = hd.debiased_lasso(X, y, loss=loss, clusters=clusters, columns=columns)
        intervals.append(result.conf_int())
    lower, upper = np.moveaxis(intervals, -1, 0)
    covered = (lower <= truth[columns]) & (truth[columns] <= upper)
    return Coverage(covered[:, 5:].mean(), covered[:, :5].mean(), (upper - lower).mean())


def main(replications=4, seed=0):
    print(f"{f'{replications} replications':28}  null  active  width")
    _, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
    for index, setting in enumerate(SETTINGS):
        rng = np.random.default_rng([seed, index])
        null, active, width = estimate_coverage(rng, *setting, replications)
        name = ", ".join(setting)
        dots = ax.plot(null, name, "oC0", active, name, "sC3")
        print(f"{name:28}{null:6.1%}{active:8.1%}{width:7.2f}", flush=True)
    ax.legend([*dots, ax.axvline(0.95, color="0.4", linestyle="--")], ["null", "active", "nominal"])
    ax.set(xlabel="fraction of 95% intervals that cover", xlim=(0.7, 1.01))
    ax.invert_yaxis()
    save_figure(ax, "interval_coverage")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
