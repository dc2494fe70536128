"""The truncated SVD is the best approximation of its rank, and removes most of the noise.

Its squared distance from the matrix is the sum of the squared singular values left out (Eckart and
Young). Around a signal of rank r in m × n noise, its error is about σ²r(m + n − r), not σ²mn.
"""

import numpy as np

import hdcvx as hd
from problems._figures import save_figure
from problems._simulation import check_claim, create_panels

M = 120
N = 80
RANK = 6


def main():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(M, RANK)) @ rng.normal(size=(RANK, N))
    Y = signal + rng.normal(size=(M, N))
    ranks = np.arange(1, 31)
    fits = [hd.low_rank(Y, rank) for rank in ranks]
    to_data, to_signal = (np.array([np.sum((fit - A) ** 2) for fit in fits]) for A in (Y, signal))
    tails = np.cumsum(np.linalg.eigvalsh(Y.T @ Y))[::-1][ranks]
    # A baseline of the same rank: the projection on a random sketch of the columns.
    sketches = (np.linalg.qr(Y @ rng.normal(size=(N, rank)))[0] for rank in ranks)
    baseline = np.array([np.sum((Y - basis @ (basis.T @ Y)) ** 2) for basis in sketches])
    expected = RANK * (M + N - RANK)

    left, right = create_panels(2)
    left.semilogy(ranks, tails, color="0.4", label="sum of the remaining σᵢ²")
    left.semilogy(ranks, to_data, "o", markersize=4, label="truncated SVD")
    left.semilogy(ranks, baseline, "x", markersize=4, label="random projection")
    left.set(xlabel="rank kept", ylabel="squared distance from the data", title="Approximation")
    right.semilogy(ranks, to_signal, "o", markersize=4, label="truncated SVD")
    right.axhline(expected, color="C3", linestyle="--", label="σ²r(m + n − r)")
    right.axhline(M * N, color="0.4", linestyle=":", label="σ²mn: the data themselves")
    right.set(xlabel="rank kept", ylabel="squared distance from the signal")
    right.set_title(f"Estimation of a signal of rank {RANK}")
    left.legend()
    right.legend()
    save_figure(left, "truncated_svd")

    check_claim(np.allclose(to_data, tails), "the error is the tail of the spectrum")
    check_claim(
        np.all(to_data < baseline), "the random projection of the same rank is never closer"
    )
    check_claim(ranks[to_signal.argmin()] == RANK, "the true rank estimates the signal best")
    check_claim(abs(to_signal.min() / expected - 1) < 0.15, "its error is about σ²r(m + n − r)")
