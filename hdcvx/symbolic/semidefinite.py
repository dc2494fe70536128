"""The size of the semidefinite cones that cvxpy would build, found before it compiles them."""

import math
from collections.abc import Iterable, Iterator

from hdcvx._utils.types import Expression, Node
from hdcvx.symbolic.expressions import CVXPY_LOCK, iter_nodes

MAX_SIDE = {"CLARABEL": 110, "SCS": 1500}
"""Clarabel needs about 14·side⁴ bytes for a semidefinite cone, and aborts without them."""
PROBE_SIDE = 8


def combine_sides(sides: Iterable[int], solver: str) -> int:
    """The side of one cone that takes as much of the solver's memory as all of these."""
    power = 2 if solver == "SCS" else 4
    return round(sum(int(side) ** power for side in sides) ** (1 / power))


def get_semidefinite_side(roots: Iterable[Node], solver: str = "CLARABEL") -> int:
    """`combine_sides` of the cones that some expressions and constraints need."""
    with CVXPY_LOCK:
        return combine_sides(_find_sides(roots, solver), solver)


def check_cone_side(side: int, max_side: int) -> str | None:
    """The reason to refuse cones of this combined side, or None if they are within `max_side`."""
    if side <= max_side:
        return None
    return (
        f"it needs the memory of a semidefinite cone of side {side}, past this solver's limit of "
        f"{max_side}, which its memory and time impose"
    )


def _find_sides(roots: Iterable[Node], solver: str) -> Iterator[int]:
    import cvxpy as cp
    from cvxpy.atoms import PSD_ATOMS
    from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS

    for node in iter_nodes(roots):
        if isinstance(node, cp.constraints.PSD):
            yield node.args[0].shape[-1]
        elif isinstance(node, cp.Variable) and (node.attributes["PSD"] or node.attributes["NSD"]):
            yield node.shape[-1]
        elif type(node) in PSD_ATOMS and type(node) in CANON_METHODS and not node.is_constant():
            estimate = _extrapolate_side(node, solver)
            if estimate > 2 * MAX_SIDE.get(solver, 110):  # Even expanding it could take minutes.
                yield estimate
            else:
                yield from _find_sides(_expand_atom(node), solver)


def _expand_atom(atom: Expression) -> list[Node]:
    """The expression and constraints that cvxpy replaces an atom by."""
    import cvxpy as cp
    from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS

    arguments = [cp.Variable(argument.shape) for argument in atom.args]
    expression, constraints = CANON_METHODS[type(atom)](atom, arguments)
    return [expression, *constraints]


def _extrapolate_side(atom: Expression, solver: str) -> int:
    """A power law through two small copies of an atom of large square matrices; otherwise 0."""
    import cvxpy as cp

    side = max(atom.args[0].shape, default=1)
    if side <= 2 * PROBE_SIDE or any(argument.shape != (side, side) for argument in atom.args):
        return 0

    def measure_copy(copy_side: int) -> int:
        arguments = [cp.Variable((copy_side, copy_side), symmetric=True) for _ in atom.args]
        return get_semidefinite_side(_expand_atom(atom.copy(arguments)), solver)

    smaller, larger = map(measure_copy, (PROBE_SIDE // 2, PROBE_SIDE))
    return round(larger * (side / PROBE_SIDE) ** math.log2(larger / smaller)) if smaller else 0
