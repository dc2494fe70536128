"""An Ising model on a 5 × 5 grid, recovered from Gibbs samples.

Couplings are ±0.4. EBIC chooses λ, and an unpenalised refit on the chosen graph removes the
lasso's shrinkage.
"""

import numpy as np

import hdcvx as hd
from problems._figures import save_figure
from problems._graphs import sample_ising_spins


def main():
    rng = np.random.default_rng(0)
    incidence = hd.operators.grid((5, 5))
    upper = np.triu((incidence.T @ incidence).toarray() < 0) * rng.choice([-0.4, 0.4], (25, 25))
    couplings = upper + upper.T
    fit = hd.ising(sample_ising_spins(rng, couplings, 3000)).select("ebic").best
    print(fit)
    true = couplings != 0
    true_count = (fit.adjacency & true).sum() // 2
    false_count = (fit.adjacency & ~true).sum() // 2
    print(f"found {true_count} of the {true.sum() // 2} edges, and {false_count} false ones")
    refit = fit.refit()
    for name, estimate in (("lasso", fit), ("refit", refit)):
        print(
            f"mean |θ| on the true edges, {name}: {np.abs(estimate.edge_weights[true]).mean():.3f}"
        )
    save_figure(refit.plot(), "ising_recovery")
