"""How often 95% intervals for a Gaussian graph's edges contain the true partial correlation.

n = 300. Incomplete data have fewer columns, since their errors take a jackknife.
The full study, with p = 400, is `python -m problems.edge_coverage 200 400`.
"""

import sys
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np

import hdcvx as hd
from problems._figures import save_figure


class Setting(NamedTuple):
    structure: str
    heavy_tails: bool = False
    missing_fraction: float = 0.0
    ordinal: bool = False
    max_column_count: int = sys.maxsize


SETTINGS = {
    "chain, 0.4": Setting("chain"),
    "hubs of 9 edges, 0.28": Setting("hubs"),
    "cliques of 5, 0.2": Setting("cliques"),
    "chain, multivariate t(6)": Setting("chain", heavy_tails=True),
    "chain, 10% missing": Setting("chain", missing_fraction=0.1, max_column_count=100),
    "chain, 5 levels, 10% missing": Setting(
        "chain", missing_fraction=0.1, ordinal=True, max_column_count=15
    ),
}


def make_partial_correlations(structure, p):
    rows, columns = np.indices((p, p))
    upper = {
        "chain": 0.4 * (columns == rows + 1),
        "hubs": 0.28 * (rows == columns // 10 * 10),
        "cliques": 0.2 * (rows // 5 == columns // 5),
    }[structure] * (rows < columns)
    return upper + upper.T


def simulate_problem(rng, setting, root, n):
    X = rng.normal(size=(n, len(root))) @ root.T / np.linalg.norm(root, axis=1)
    if setting.heavy_tails:
        X /= np.sqrt(rng.chisquare(6, (n, 1)) / 6)
    if setting.ordinal:
        X = 1.0 * np.digitize(X, [-1, 0, 0.5, 1.2])
    X[rng.random(X.shape) < setting.missing_fraction] = np.nan
    return hd.graphical_lasso(
        X,
        correlation="polychoric" if setting.ordinal else "pearson",
        missing="pairwise" if setting.missing_fraction else "error",
    )


def estimate_coverage(rng, setting, replications, p, n=300):
    """Return the null and active coverage, the mean width, and Holm's family-wise error rate."""
    partials = make_partial_correlations(setting.structure, p)
    root = np.linalg.cholesky(np.linalg.inv(np.eye(p) - partials))
    truth = partials[np.triu_indices(p, 1)]
    is_null = truth == 0
    outcomes = []
    for _ in range(replications):
        result = hd.debiased_edges(simulate_problem(rng, setting, root, n))
        lower, upper = result.conf_int().T
        covered = (lower <= truth) & (truth <= upper)
        has_false_edge = result.adjusted_p_values()[is_null].min() < 0.05
        outcomes.append(
            [
                covered[is_null].mean(),
                covered[~is_null].mean(),
                (upper - lower).mean(),
                has_false_edge,
            ]
        )
    return np.mean(outcomes, axis=0)


def main(replications=2, p=200):
    print(f"{f'{replications} replications':30}   p   null  active  width  family-wise error")
    _, ax = plt.subplots(figsize=(8, 3.4), layout="constrained")
    for name, setting in SETTINGS.items():
        column_count = min(p, setting.max_column_count)
        rng = np.random.default_rng(0)
        null, active, width, error_rate = estimate_coverage(
            rng, setting, replications, column_count
        )
        dots = ax.plot(null, name, "oC0", active, name, "sC3")
        print(
            f"{name:30}{column_count:4}{null:7.1%}{active:8.1%}{width:7.2f}{error_rate:8.1%}",
            flush=True,
        )
    ax.legend([*dots, ax.axvline(0.95, color="0.4", linestyle="--")], ["null", "active", "nominal"])
    ax.set(xlabel="fraction of 95% intervals that cover", xlim=(0.8, 1.01))
    ax.margins(y=0.25)
    save_figure(ax, "edge_coverage")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
