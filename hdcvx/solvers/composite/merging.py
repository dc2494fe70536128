"""Merging terms that are parts of one graph's total variation, so that they share one prox."""

import numpy as np

from hdcvx.core.certificate import Iterate
from hdcvx.functions.base import Term
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.composite.problem import CompositeProblem


class Merging:
    """`problem` has the given piecewise linear terms stacked into its last term."""

    def __init__(self, original: CompositeProblem, functions: dict[int, PiecewiseLinear]) -> None:
        """`functions` maps the index of each such term to its function."""
        self._merged = list(functions)
        self._kept = [k for k in range(len(original.terms)) if k not in functions]
        self._ends = np.cumsum([function.size for function in functions.values()])
        function = PiecewiseLinear(
            int(self._ends[-1]),
            np.concatenate([each.lower for each in functions.values()]),
            np.concatenate([each.upper for each in functions.values()]),
        )
        argument = AffineMap.stack([original.terms[k].argument for k in functions])
        terms = [*(original.terms[k] for k in self._kept), Term(function, argument)]
        self.problem = CompositeProblem(terms, original.linear, original.constant)

    def restrict(self, iterate: Iterate) -> Iterate:
        """An iterate of the original problem, as one of this."""
        stacked = np.concatenate([iterate.duals[k] for k in self._merged])
        return Iterate(iterate.x, [*(iterate.duals[k] for k in self._kept), stacked])

    def extend(self, iterate: Iterate) -> Iterate:
        """An iterate of this problem, as one of the original."""
        parts = [*iterate.duals[:-1], *np.split(iterate.duals[-1], self._ends[:-1])]
        return Iterate(iterate.x, [parts[k] for k in np.argsort(self._kept + self._merged)])


def _has_edge_rows(term: Term) -> bool:
    argument = term.argument
    if term.tilt is not None or argument.products or not term.function.is_finite:
        return False
    return bool(np.diff(argument.matrix.indptr).max(initial=0) == 2)


def find_merging(problem: CompositeProblem) -> Merging | None:
    """The merger of all the terms on edges, if some of them share variables."""
    functions = {
        index: term.function
        for index, term in enumerate(problem.terms)
        if isinstance(term.function, PiecewiseLinear) and _has_edge_rows(term)
    }
    if len(functions) < 2:
        return None
    use_counts = np.sum([problem.terms[k].argument.column_norms > 0 for k in functions], axis=0)
    return Merging(problem, functions) if use_counts.max() > 1 else None
