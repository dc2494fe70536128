"""Rescaling a problem with log-determinants to the scale of correlations, as ADMM needs."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.functions.base import Term
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.functions.spectral import NegativeLogDet
from hdcvx.solvers.composite.problem import CompositeProblem

MAX_VARIANCE_RATIO = 10.0


class Equilibrated(NamedTuple):
    """`problem` is in y, for x = variable_scales·y, with each argument times its `row_scales`."""

    problem: CompositeProblem
    variable_scales: Array
    row_scales: list[Array]


def _get_variances(problem: CompositeProblem, terms: list[Term], side: int) -> Array:
    """About the diagonal of the optimal covariance: the slope of the cost of each Θ_ii."""
    slopes = np.abs(problem.cost)
    for term in problem.terms:
        if isinstance(term.function, PiecewiseLinear) and term.function.is_finite:
            slopes = slopes + np.abs(term.function.upper) @ abs(term.argument.matrix)
    diagonals = [abs(term.argument.matrix[:: side + 1]) for term in terms]
    return np.mean(
        [(rows @ slopes) / np.maximum(rows.sum(axis=1), 1e-300) for rows in diagonals], 0
    )


def equilibrate(problem: CompositeProblem) -> Equilibrated | None:
    """The problem for D·Θ·D, where D² holds the variances; None if they are alike or unknown."""
    terms = [term for term in problem.terms if isinstance(term.function, NegativeLogDet)]
    if len({term.function.size for term in terms}) != 1 or any(t.argument.products for t in terms):
        return None
    variances = _get_variances(problem, terms, round(terms[0].function.size ** 0.5))
    if not 0 < MAX_VARIANCE_RATIO * variances.min() < variances.max():
        return None
    entry_scales = np.outer(variances**-0.5, variances**-0.5).ravel()
    variable_scales = np.ones(problem.size)
    for term in terms:
        matrix = term.argument.matrix
        variable_scales[matrix.indices] = np.repeat(entry_scales, np.diff(matrix.indptr))
    basis = sparse.diags_array(variable_scales, format="csr")
    scaled_terms = []
    row_scales = []
    constant = problem.constant
    for term in problem.terms:
        matrix = term.argument.matrix
        scales = np.ones(matrix.shape[0])
        has_entries = np.diff(matrix.indptr) > 0
        scales[has_entries] = 1 / variable_scales[matrix.indices[matrix.indptr[:-1][has_entries]]]
        rescaled = None if term.argument.products else term.function.rescale_rows(scales)
        if rescaled is None:
            scales = np.ones(matrix.shape[0])
        function, shift = rescaled or (term.function, 0.0)
        argument = term.argument.substitute(basis).scale_rows(scales)
        scaled_terms.append(
            Term(function, argument, None if term.tilt is None else term.tilt / scales)
        )
        row_scales.append(scales)
        constant += shift
    scaled = CompositeProblem(scaled_terms, problem.linear * variable_scales, constant)
    return Equilibrated(scaled, variable_scales, row_scales)
