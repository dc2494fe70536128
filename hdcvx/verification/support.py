"""What a point selects: the family's own support, or the structure of a composed penalty."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Coefficients, Point
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution
from hdcvx.functions.base import Term
from hdcvx.functions.spectral import NuclearNorm
from hdcvx.solvers.composite_model import read_x
from hdcvx.solvers.parser.lowering import lower_model

ZERO_RTOL = 1e-11
"""A row of an operator is zero if it is within this fraction of its summands."""
RANK_RTOL = 1e-9


def _get_term_support(term: Term, x: Array) -> Array:
    """The rows, groups or singular values of a term's argument that are not zero."""
    function, argument = term.function, term.argument
    z = argument.evaluate(x)
    if isinstance(function, NuclearNorm):
        values = np.linalg.svd(z.reshape(function.shape), compute_uv=False)
        return values > RANK_RTOL * values[0]
    sizes = abs(argument.matrix) @ np.abs(x) + np.abs(argument.offset)
    if argument.products:
        sizes = sizes + argument.column_norms @ np.abs(x) / np.sqrt(len(z))
    mask = np.abs(z) > ZERO_RTOL * sizes
    return mask if function.groups is None else function.groups.sum(mask) > 0


def get_support(reference: Solution, coef: Coefficients) -> Array:
    """A boolean array of what `coef` selects in the problem that `reference` solves."""
    model = reference.problem
    verifier = get_family(model).verifier
    support = verifier.get_support(model, coef)
    iterate = reference.certificate.iterate
    # A support with another shape than the coefficients is a family's edges, changes or rank.
    if iterate is None or np.shape(support) != model.data.shape or model.data.symmetric:
        return support
    lowered = lower_model(model)
    terms = [term for term in lowered.problem.terms if term.function.is_sparsifying]
    # A norm of residuals is a loss, whose zeros are no selection.
    terms = [t for t in terms if not (t.argument.products and t.argument.offset.any())]
    if not terms:
        return support
    x = read_x(lowered, Point(coef), iterate.x)
    return np.concatenate([_get_term_support(term, x) for term in terms])
