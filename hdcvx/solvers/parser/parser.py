"""Collecting a cvxpy objective and constraints as terms, and reading duals back."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression
from hdcvx.functions.ball import Ball
from hdcvx.functions.base import Function, Norm
from hdcvx.functions.collector import Collector, UnknownTermError
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.functions.piecewise import PiecewiseLinear, PiecewiseQuadratic
from hdcvx.functions.spectral import SemidefiniteCone
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.parser.atoms import RULES, Piece
from hdcvx.solvers.parser.cones import make_cones, make_inequality
from hdcvx.solvers.parser.epigraphs import bound_atom, read_branches
from hdcvx.solvers.parser.merging import Location, add_pieces, concatenate
from hdcvx.solvers.parser.reader import Reader, get_kind
from hdcvx.solvers.parser.sources import AtomSource
from hdcvx.solvers.parser.views import Summand, View, merge_by_source

POSITIVE_DOMAIN_ATOMS = {"log", "entr", "Power"}

type Reading = Callable[[Sequence[Array]], Array]


class ParsedConstraint(NamedTuple):
    """The pieces of a user's constraint, and how to read it from their arguments or duals."""

    constraint: Constraint
    pieces: range
    read_dual: Callable[[Sequence[Array]], Array | list[Array]]
    read_value: Reading | None
    """The value of `constraint.expr`, as the pieces have it."""


class Parser:
    """Add an objective and constraints, then call `finish` to pass the terms to the collector."""

    def __init__(self, collector: Collector) -> None:
        self.collector = collector
        self.reader = Reader(collector, self._bound_atom)
        self.variables: dict[int, tuple[Expression, Array]] = {}
        """Each variable by `id`, with the index in x of each entry, or −1 where it is 0."""
        self.maps: dict[int, tuple[Expression, AffineMap]] = {}
        """The variables, by `id`, that stand for an affine map."""
        self.bounded_atoms: list[AtomSource] = []
        self.constraints: list[ParsedConstraint] = []
        self.locations: list[Location] = []
        self._pieces: list[Piece] = []
        self._linear: list[View] = []

    def bind(self, variable: Expression, indices: Array) -> None:
        """Let the entries of x at `indices` stand for a variable."""
        self.variables[id(variable)] = variable, indices
        view = View.of(None, np.maximum(indices, 0))
        self.reader.bind(
            variable,
            view if indices.min(initial=0) >= 0 else view.scale(1.0 * (indices.ravel() >= 0)),
        )

    def bind_map(self, variable: Expression, argument: AffineMap) -> None:
        """Let an affine map of x stand for a variable."""
        self.maps[id(variable)] = variable, argument
        self.reader.bind_map(variable, argument)

    def add_variables(self, variables: Iterable[Expression]) -> None:
        """Add the variables that are not yet bound, with the constraints of their attributes."""
        for variable in variables:
            if id(variable) not in self.variables and id(variable) not in self.maps:
                self._add_variable(variable)

    def _add_variable(self, variable: Expression) -> None:
        attributes, shape = variable.attributes, variable.shape
        for name in ("complex", "imag", "hermitian", "boolean", "integer"):
            if attributes[name]:
                raise UnknownTermError(f"the {name} variable {variable.name()}")
        if attributes["diag"] or attributes["sparsity"]:
            stored = np.diag_indices(shape[0]) if attributes["diag"] else variable.sparse_idx
            indices = np.full(shape, -1)
            indices[tuple(stored)] = self.collector.add_variable((len(stored[0]),))
        else:
            is_symmetric = attributes["symmetric"] or attributes["PSD"] or attributes["NSD"]
            indices = self.collector.add_variable(shape, is_symmetric)
        self.bind(variable, indices)
        view = self.reader.read(variable)
        if attributes["PSD"] or attributes["NSD"]:
            sign = 1.0 if attributes["PSD"] else -1.0
            self._pieces.append(Piece(SemidefiniteCone(shape[0]), view.scale(sign)))
        bounds = [(0.0, -1.0)] * bool(attributes["nonneg"] or attributes["pos"])
        bounds += [(0.0, 1.0)] * bool(attributes["nonpos"] or attributes["neg"])
        bounds += zip(attributes["bounds"] or [], (-1.0, 1.0), strict=False)
        for bound, sign in bounds:
            if bound is not None:
                value = self.reader.get_constant(bound) if hasattr(bound, "args") else bound
                limits = np.broadcast_to(value, shape).ravel()
                if (rows := np.flatnonzero(np.isfinite(limits) & (indices.ravel() >= 0))).size:
                    excess = view.take(rows).subtract(View.from_constant(limits[rows]))
                    self._pieces.append(make_inequality(excess.scale(sign)))

    def _bound_atom(self, source: AtomSource) -> Array:
        indices = source.indices = self.collector.add_variable((source.node.size,))
        pieces = bound_atom(self.reader, source.node, View.of(None, indices))
        self._pieces += pieces
        self.bounded_atoms.append(source)
        return indices

    def _split(self, view: View) -> tuple[list[Piece], list[View]]:
        """The sum of a view's rows, as pieces and as linear views."""
        pieces: list[Piece] = []
        remaining: list[Summand] = []
        for summand in merge_by_source(view.summands):
            if not isinstance(source := summand.source, AtomSource):
                remaining.append(summand)
                continue
            node = source.node
            weights = np.abs(np.bincount(summand.columns, summand.values, node.size))
            rows = np.flatnonzero(weights)
            if len(rows) < node.size and _has_domain(node):
                self._keep_domain(node, np.flatnonzero(weights == 0))
            rule = RULES.get(get_kind(node))
            if get_kind(node) == "indicator":
                for constraint in node.args:
                    self.add_constraint(constraint)
            elif rows.size and (piece := rule and rule(self.reader, node, rows, weights[rows])):
                pieces.append(piece)
            elif rows.size:
                remaining.append(summand)
        linear = [piece.linear for piece in pieces if piece.linear is not None]
        return pieces, [View(tuple(remaining), view.offset), *linear]

    def _keep_domain(self, node: Expression, rows: Array) -> None:
        """Entries with a weight of 0 still confine their arguments, as in cvxpy."""
        if get_kind(node) not in POSITIVE_DOMAIN_ATOMS:
            raise UnknownTermError(f"the atom {get_kind(node)} with a weight of 0")
        self._pieces.append(make_inequality(self.reader.read(node.args[0]).take(rows).scale(-1.0)))

    def add_objective(self, expression: Expression, factor: float = 1.0) -> None:
        """Add factor·expression, which is convex."""
        pieces, linear = self._split(self.reader.read(expression).scale(factor))
        self._pieces += pieces
        self._linear += linear

    def _record(
        self,
        constraint: Constraint,
        pieces: Sequence[Piece],
        read_dual: Callable[[Sequence[Array]], Array | list[Array]],
        read_value: Reading | None,
    ) -> None:
        numbers = range(len(self._pieces), len(self._pieces) + len(pieces))
        self._pieces += pieces
        self.constraints.append(ParsedConstraint(constraint, numbers, read_dual, read_value))

    def add_constraint(self, constraint: Constraint) -> None:
        """Add a convex constraint."""
        kind, shape = get_kind(constraint), constraint.shape
        if kind == "SOC":
            return self._add_cones(constraint)
        if kind not in ("Inequality", "NonPos", "NonNeg", "Equality", "Zero", "PSD"):
            raise UnknownTermError(f"the constraint {kind}")
        view = self.reader.read(constraint.expr)
        sign = -1.0 if kind == "NonNeg" else 1.0
        function: Function = PiecewiseLinear(view.size, -math.inf, math.inf)
        if kind == "PSD":
            shape = constraint.expr.shape
            if len(shape) != 2:
                raise UnknownTermError("a batch of semidefinite constraints")
            function, sign = SemidefiniteCone(shape[0]), -1.0
        elif kind not in ("Equality", "Zero"):
            return self._add_inequality(constraint, view.scale(sign), sign)
        pieces = [Piece(function, view)]
        return self._record(
            constraint, pieces, lambda u: sign * u[0].reshape(shape), lambda z: z[0]
        )

    def _add_cones(self, constraint: Constraint) -> None:
        heads, tails = constraint.args
        order = np.arange(tails.size).reshape(tails.shape)
        order = (order.T if constraint.axis == 0 else order).ravel()
        piece = make_cones(self.reader.read(heads), [self.reader.read(tails).take(order)])

        def read_dual(duals: Sequence[Array]) -> list[Array]:
            rows = -duals[0].reshape(heads.size, -1)
            return [rows[:, 0], rows[:, 1:].ravel()[np.argsort(order)].reshape(tails.shape)]

        self._record(constraint, [piece], read_dual, None)

    def _add_inequality(self, constraint: Constraint, view: View, sign: float) -> None:
        """view ≤ 0, where view is `sign` times the constraint's expression."""
        summands = merge_by_source(view.summands)
        atoms = [each for each in summands if isinstance(each.source, AtomSource)]
        branches = [(view, np.arange(view.size))]
        if len(atoms) == 1 and (expanded := self._expand_branches(view, summands, atoms[0])):
            branches = expanded
        elif atoms and len(atoms) == len(summands) and self._add_ball(constraint, view, sign):
            return
        # An infinite bound constrains nothing.
        finite = [np.flatnonzero(each.offset != -np.inf) for each, _ in branches]
        branches = [
            (each if len(rows) == each.size else each.take(rows), entries[rows])
            for (each, entries), rows in zip(branches, finite, strict=True)
            if len(rows)
        ]
        entries = np.concatenate([np.zeros(0, int), *(entries for _, entries in branches)])

        def read_dual(duals: Sequence[Array]) -> Array:
            sums = np.bincount(entries, np.concatenate([[], *duals]), view.size)
            return sums.reshape(constraint.shape)

        def read_value(arguments: Sequence[Array]) -> Array:
            largest = np.full(view.size, -np.inf)
            np.maximum.at(largest, entries, np.concatenate([[], *arguments]))
            return sign * largest

        pieces = [make_inequality(each) for each, _ in branches]
        self._record(constraint, pieces, read_dual, read_value)

    def _expand_branches(
        self, view: View, summands: Sequence[Summand], atom: Summand
    ) -> list[tuple[View, Array]] | None:
        """A bound on one maximum, as a bound on each of its branches, which needs no variable."""
        assert isinstance(atom.source, AtomSource)
        node = atom.source.node
        is_in_order = atom.rows is None and np.array_equal(atom.columns, np.arange(node.size))
        if not is_in_order or (branches := read_branches(self.reader, node)) is None:
            return None
        others = View(tuple(each for each in summands if each is not atom), view.offset)
        return [
            (View.add([branch.scale(atom.values[entries]), others.take(entries)]), entries)
            for branch, entries in branches
        ]

    def _add_ball(self, constraint: Constraint, view: View, sign: float) -> bool:
        """Add a constraint that bounds one norm or one sum of squares by a positive constant."""
        if view.size > 1:
            return False
        pieces, linear = self._split(view)
        radius = -sum(float(each.offset.sum()) for each in linear)
        piece = concatenate(pieces) if pieces else None
        if piece is None or any(each.summands for each in linear) or not 0 < radius < math.inf:
            return False
        function, argument = piece.function, piece.argument
        power = 1
        if isinstance(function, PiecewiseQuadratic) and function.is_quadratic:
            argument = argument.scale(np.sqrt(function.weight / 2))
            function, power = GroupNorm(np.array([argument.size])), 2
        if not isinstance(norm := function, Norm):
            return False
        root = radius ** (1 / power)
        self._record(
            constraint,
            [Piece(Ball(norm, root), argument)],
            lambda u: np.full(constraint.shape, norm.get_dual_norm(u[0]) * root / (power * radius)),
            lambda z: np.array([sign * (norm.value(z[0]) ** power - radius)]),
        )
        return True

    def finish(self) -> None:
        """Pass every term to the collector."""
        self.locations = add_pieces(self.reader, self._pieces, self._linear)

    def get_parts(self, parsed: ParsedConstraint, arrays: Sequence[Array]) -> list[Array]:
        """A constraint's rows of the arguments, or of the duals, of all the terms."""
        return [arrays[self.locations[k].term_index][self.locations[k].rows] for k in parsed.pieces]


def _has_domain(node: Expression) -> bool:
    return hasattr(node, "_domain") and any(each.variables() for each in node._domain())
