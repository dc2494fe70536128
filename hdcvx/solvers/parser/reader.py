"""Reading a cvxpy expression as an affine function of variables and of non-affine atoms."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector, UnknownTermError
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.parser.products import (
    MIN_DENSE_SIDE,
    fuse_products,
    make_convolution,
    make_convolution_operator,
)
from hdcvx.solvers.parser.sources import (
    AtomSource,
    MapSource,
    ProductSource,
    RowSource,
    apply_summand,
    is_equal,
)
from hdcvx.solvers.parser.views import Summand, View, merge_by_source
from hdcvx.symbolic.numeric import evaluate_tree

SPARSE_DENSITY = 0.1
MAX_BAND_WIDTH = 5
MAX_BANDED_ENTRIES = 2_000_000
CACHED_PRODUCTS = 8

IDENTITY_ATOMS = {
    "conj",
    "real",
    *(f"{k}_wrap" for k in ["nonneg", "nonpos", "psd", "nsd", "symmetric", "skew_symmetric"]),
}
REARRANGING_ATOMS = {
    *("index", "special_index", "reshape", "transpose", "Promote", "broadcast_to"),
    *("Hstack", "Vstack", "Concatenate", "diag_vec", "diag_mat", "upper_tri"),
}


def get_kind(node: Expression) -> str:
    """The name of a node's class, without the suffix of cvxpy's approximating subclasses."""
    return type(node).__name__.removesuffix("Approx")


def get_axis_groups(node: Expression) -> Array:
    """The indices in a reducing atom's argument, with a row for each entry of its result."""
    shape = node.args[0].shape
    indices = np.arange(math.prod(shape)).reshape(shape)
    if getattr(node, "axis", None) is None:
        return indices.reshape(1, -1)
    axes = np.atleast_1d(node.axis)
    return np.moveaxis(indices, axes, range(-len(axes), 0)).reshape(node.size, -1)


class Reader:
    """Reads each node once. `bound_atom` gives an atom that a map needs its bounding variable."""

    def __init__(self, collector: Collector, bound_atom: Callable[[AtomSource], Array]) -> None:
        self.collector = collector
        self.constants: dict[int, Array] = {}
        """The values of constant nodes by `id`. A value put here overrides a parameter's."""
        self._bound_atom = bound_atom
        self._views: dict[int, tuple[View, Expression]] = {}
        self._products: list[ProductSource] = []
        self._row_sources: dict[tuple[int, bytes], RowSource] = {}
        self._cumulative_sums: dict[tuple[int, int | None], View] = {}
        self._numbers: dict[tuple[int, tuple[int, ...]], Array] = {}

    def bind(self, variable: Expression, view: View) -> None:
        """Let `view` stand for a variable."""
        self._views[id(variable)] = view, variable

    def bind_map(self, variable: Expression, argument: AffineMap) -> None:
        """Let an affine map of x stand for a variable."""
        if (selection := argument.selection) is None:
            view = View.of(MapSource(argument), np.arange(argument.row_count))
        else:
            view = View.of(None, selection.columns).scale(selection.scales)
            view = view._replace(offset=argument.offset)
        self.bind(variable, view)

    def get_matrix(self, node: Expression) -> Array | sparse.sparray:
        """The value of a constant node, which stays sparse if it is."""
        value = evaluate_tree(node, self.constants)
        if np.iscomplexobj(value):
            raise UnknownTermError("a complex constant")
        return value.astype(float, copy=False)

    def get_constant(self, node: Expression) -> Array:
        """The value of a constant node, as a dense array."""
        value = self.get_matrix(node)
        return value if isinstance(value, np.ndarray) else value.toarray()

    def read(self, node: Expression) -> View:
        """The expression as a view."""
        if id(node) not in self._views:
            # The node is retained, so that its id cannot pass to another object.
            self._views[id(node)] = self._read(node), node
        return self._views[id(node)][0]

    def read_broadcast(self, node: Expression, shape: tuple[int, ...]) -> View:
        """The expression, broadcast to `shape`."""
        if node.shape == shape:
            return self.read(node)
        indices = np.arange(node.size).reshape(node.shape)
        return self.read(node).take(np.broadcast_to(indices, shape).ravel())

    def _read(self, node: Expression) -> View:
        kind = get_kind(node)
        if kind != "indicator" and node.is_constant():
            return View.from_constant(self.get_constant(node))
        if kind == "AddExpression":
            return View.add([self.read_broadcast(arg, node.shape) for arg in node.args])
        if kind == "NegExpression":
            return self.read(node.args[0]).scale(-1.0)
        if kind in IDENTITY_ATOMS:
            return self.read(node.args[0])
        if kind in REARRANGING_ATOMS:
            return self._rearrange(node)
        if kind in ("multiply", "DivExpression"):
            return self._scale(node, -1 if kind == "DivExpression" else 1)
        if kind == "MulExpression":
            return self._multiply(node)
        if kind == "Trace":
            side = node.args[0].shape[-1]
            diagonals = np.arange(node.args[0].size).reshape(node.size, -1)[:, :: side + 1]
            return self.sum_groups(self.read(node.args[0]), diagonals)
        if kind == "kron":
            return self._read_kronecker(node)
        if kind in ("conv", "convolve"):
            return self._convolve(node)
        if kind == "cumsum":
            # A variable whose differences are the argument needs no triangular matrix.
            key = id(node.args[0]), node.axis
            if key not in self._cumulative_sums:
                self._cumulative_sums[key] = View.of(None, self._bound_atom(AtomSource(node)))
            return self._cumulative_sums[key]
        is_identity = kind in ("abs", "norm1") and not node.args[0].is_affine()
        if kind == "Sum" or is_identity:
            # By cvxpy's rules, an absolute value of anything but an affine map has a known sign.
            view = self.read(node.args[0]).scale(
                -1.0 if is_identity and node.args[0].is_nonpos() else 1.0
            )
            return view if kind == "abs" else self.sum_groups(view, get_axis_groups(node))
        if kind == "Power" and (exponent := float(self.get_constant(node.p))) in (0, 1):
            return self.read(node.args[0]) if exponent else View.from_constant(np.ones(node.size))
        return View.of(AtomSource(node), np.arange(node.size))

    @staticmethod
    def sum_groups(view: View, groups: Array) -> View:
        """For each row of `groups`, the sum of the view's entries at its indices."""
        if groups.size < view.size:
            view, groups = view.take(groups.ravel()), np.arange(groups.size).reshape(groups.shape)
        targets = np.empty(view.size, dtype=int)
        targets[groups] = np.arange(len(groups))[:, None]
        return view.scatter(targets, len(groups))

    def _get_numbers(self, first: int, shape: tuple[int, ...]) -> Array:
        """Consecutive numbers, cached so that a loop over slices takes linear time."""
        if (first, shape) not in self._numbers:
            self._numbers[first, shape] = np.arange(first, first + math.prod(shape)).reshape(shape)
        return self._numbers[first, shape]

    def _rearrange(self, node: Expression) -> View:
        """Apply the atom to the numbers of its arguments' entries, to see where each one goes."""
        numbers = []
        first = 1
        for arg in node.args:
            numbers.append(self._get_numbers(first, arg.shape))
            first += arg.size
        result = node.numeric(numbers)
        result = result.toarray() if sparse.issparse(result) else result
        indices = np.ravel(result).astype(int) - 1
        views = [self.read(arg) for arg in node.args]
        view = (views[0] if len(views) == 1 else View.stack(views)).take(indices)
        return view if indices.min(initial=0) >= 0 else view.scale(1.0 * (indices >= 0))

    def _scale(self, node: Expression, exponent: int) -> View:
        argument, factor = node.args if node.args[1].is_constant() else node.args[::-1]
        if not factor.is_constant():
            raise UnknownTermError("a product of two variables")
        factors = np.broadcast_to(self.get_constant(factor) ** exponent, node.shape).ravel()
        return self.read_broadcast(argument, node.shape).scale(factors)

    def _multiply(self, node: Expression) -> View:
        left, right = node.args
        if max(left.ndim, right.ndim) > 2 or not (left.is_constant() or right.is_constant()):
            raise UnknownTermError("a product of batches of matrices, or of two variables")
        if left.is_constant():
            matrix = self.get_matrix(left)
            return self.premultiply(matrix.reshape(-1, right.shape[0]), self.read(right))
        inner = right.shape[0]
        matrix = self.get_matrix(right).reshape(inner, -1)
        transposed = self.read(left).take(np.arange(left.size).reshape(-1, inner).T.ravel())
        product = self.premultiply(matrix.T, transposed)
        return product.take(np.arange(node.size).reshape(matrix.shape[1], -1).T.ravel())

    def premultiply(self, matrix: Array | sparse.sparray, view: View) -> View:
        """matrix @ Z, where the view holds Z."""
        row_count, inner = matrix.shape
        width = view.size // inner
        if isinstance(matrix, np.ndarray):
            if row_count == 1 and (rows := self._find_row_source(matrix[0], view)):
                return rows.multiply(matrix[0])
            if row_count == 1:
                return view.scale(np.repeat(matrix, width)).scatter(
                    np.arange(view.size) % width, width
                )
            sample = matrix[:: 1 + row_count // 8]
            row_limit = max(SPARSE_DENSITY * inner, min(inner / 4, MAX_BAND_WIDTH), 2)
            if np.count_nonzero(sample) <= row_limit * len(sample):
                matrix = sparse.csr_array(matrix)
        if any(isinstance(summand.source, AtomSource) for summand in view.summands):
            return view.multiply(sparse.kron(matrix, sparse.eye_array(width), format="csr"))
        argument = self.to_map(view)
        matrix = next((s.matrix for s in self._products if is_equal(s.matrix, matrix)), matrix)
        source = next((s for s in self._products if s.is_same(matrix, width, argument)), None)
        if source is None:
            source = ProductSource(argument.multiply(matrix, width), matrix, width, argument)
            self._products = [source, *self._products[: CACHED_PRODUCTS - 1]]
        return View.of(source, np.arange(row_count * width))

    def _find_row_source(self, vector: Array, view: View) -> RowSource | None:
        """The source that collects dense rows times this view, if the view selects variables."""
        if len(view.summands) != 1 or np.count_nonzero(vector) <= SPARSE_DENSITY * len(vector):
            return None
        source, rows, columns, values = view.summands[0]
        if source is not None or rows is not None or view.offset.any() or (values != 1).any():
            return None
        empty = RowSource(columns.reshape(len(vector), -1))
        return self._row_sources.setdefault((len(vector), columns.tobytes()), empty)

    def _read_kronecker(self, node: Expression) -> View:
        position = int(node.args[0].is_constant())
        argument, constant = node.args[position], self.get_constant(node.args[1 - position])
        order = 1 if position else -1
        numbers = self._get_numbers(0, argument.shape)
        indices = np.kron(*(np.ones(constant.shape, int), numbers)[::order])
        factors = np.kron(*(constant, np.ones(argument.shape))[::order])
        return self.read(argument).take(indices.ravel()).scale(factors.ravel())

    def _convolve(self, node: Expression) -> View:
        kernel, view = self.get_constant(node.args[0]).ravel(), self.read(node.args[1])
        if np.count_nonzero(kernel) * view.size <= MAX_BANDED_ENTRIES:
            return self.premultiply(make_convolution(kernel, view.size), view)
        result = self.to_map(view).multiply(make_convolution_operator(kernel, view.size))
        return View.of(MapSource(result), np.arange(node.size))

    def to_map(self, view: View) -> AffineMap:
        """The view as a map of x, with a bounding variable in place of each atom."""
        direct: list[Summand] = []
        products: list[Summand] = []
        for summand in merge_by_source(view.summands):
            source = summand.source
            if isinstance(source, AtomSource):
                if source.indices is None:
                    source.indices = self._bound_atom(source)
                summand = summand._replace(source=None, columns=source.indices[summand.columns])
            elif isinstance(source, RowSource) and len(set(summand.columns)) < MIN_DENSE_SIDE:
                (summand,) = source.expand(summand, view.size).summands
            (direct if summand.source is None else products).append(summand)
        size = self.collector.size
        maps = [
            AffineMap(each.to_matrix(view.size, size), np.zeros(view.size))
            for each in merge_by_source(direct)
        ]
        for each in maps:
            each.matrix.eliminate_zeros()
        for summand in products:
            if isinstance(source := summand.source, RowSource):
                maps.append(source.to_map(summand, view.size, size))
            else:
                assert isinstance(source, MapSource)
                maps.append(apply_summand(summand, source.result.resize(size), view.size))
        if not maps:
            return AffineMap.from_constant(view.offset, size)
        return fuse_products(sum(maps[1:], maps[0]).shift(view.offset))
