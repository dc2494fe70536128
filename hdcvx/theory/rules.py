"""Choices of λ, in the scaling of hdcvx's objectives, for noise of standard deviation σ.

The rules for regression assume columns of norm √n. Sources: Yu (2021), APTS High-Dimensional
Statistics; Rigollet (2020), IDS.160, lecture 8.
"""

import math

from hdcvx._utils.inputs import as_count, as_number


def lasso_lam(n: int, p: int, sigma: float = 1.0, constant: float = 3.0) -> float:
    """The λ of Yu's Theorem 3, which needs C > 2√2.

    Args:
        n: The number of observations.
        p: The number of columns.
        sigma: σ, the standard deviation of the noise.
        constant: C.

    Returns:
        Cσ√(log(p)/n).

    Raises:
        ValueError: An argument is out of range.
    """
    scale = as_number(constant, "constant") * as_number(sigma, "sigma")
    return scale * math.sqrt(math.log(as_count(p, "p")) / as_count(n, "n"))


def lasso_probability(p: int, constant: float = 3.0) -> float:
    """A lower bound on the probability that `lasso_lam` exceeds 2‖Xᵀε‖∞/n.

    Args:
        p: The number of columns.
        constant: C.

    Returns:
        max(1 − 2p^(1 − C²/8), 0).

    Raises:
        ValueError: An argument is out of range.
    """
    return max(1 - 2 * as_count(p, "p") ** (1 - as_number(constant, "constant") ** 2 / 8), 0.0)


def threshold(p: int, sigma: float = 1.0, delta: float = 0.05) -> float:
    """Twice a bound τ on p noise terms that holds with probability at least 1 − δ.

    Args:
        p: The number of columns.
        sigma: σ, the standard deviation of the noise.
        delta: δ, the failure probability, strictly between 0 and 1.

    Returns:
        2τ, where τ = σ√(2 log(2p/δ)).

    Raises:
        ValueError: An argument is out of range.
    """
    odds = 2 * as_count(p, "p") / as_number(delta, "delta", high=1.0, open_ends=True)
    return 2 * as_number(sigma, "sigma") * math.sqrt(2 * math.log(odds))


def best_subset_lam(n: int, p: int, sigma: float = 1.0, delta: float = 0.05) -> float:
    """The λ at which the best subset of an orthogonal design thresholds at `threshold`/√n.

    Args:
        n: The number of observations.
        p: The number of columns.
        sigma: σ, the standard deviation of the noise.
        delta: δ, the failure probability, strictly between 0 and 1.

    Returns:
        2τ²/n, for the τ of `threshold`.

    Raises:
        ValueError: An argument is out of range.
    """
    return threshold(p, sigma, delta) ** 2 / (2 * as_count(n, "n"))


def fused_lasso_lam(n: int, spacing: int, sigma: float = 1.0) -> float:
    """The fused lasso's λ for a chain of n points whose changes are at least Δ apart.

    Args:
        n: The number of observations.
        spacing: Δ, the smallest distance between changes.
        sigma: σ, the standard deviation of the noise.

    Returns:
        σ(nΔ)^¼.

    Raises:
        ValueError: An argument is out of range.
    """
    return as_number(sigma, "sigma") * (as_count(n, "n") * as_count(spacing, "spacing")) ** 0.25


def potts_lam(n: int, sigma: float = 1.0, constant: float = 1.0) -> float:
    """The Potts model's λ. The theory needs a large enough C; 1 gives Schwarz's criterion.

    Args:
        n: The number of observations.
        sigma: σ, the standard deviation of the noise.
        constant: C.

    Returns:
        Cσ² log(n).

    Raises:
        ValueError: An argument is out of range.
    """
    scale = as_number(constant, "constant") * as_number(sigma, "sigma") ** 2
    return scale * math.log(as_count(n, "n"))
