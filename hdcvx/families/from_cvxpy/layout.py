"""Where the entries of the user's variables are in one vector of free real coefficients."""

from collections.abc import Mapping, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.collector import Collector


class Layout:
    """The entries of `variables`, of which the first `visible_count` make up a fit's `coef`.

    Attributes:
        indices: For each variable, the index of each entry's real part; −1 marks a fixed 0.
        imaginary_indices: The same for imaginary parts, or None for a real variable.
    """

    def __init__(self, variables: Sequence[Expression], visible_count: int) -> None:
        self.variables = tuple(variables)
        self.visible = self.variables[:visible_count]
        collector = Collector()
        self.indices: list[Array] = []
        self.imaginary_indices: list[Array | None] = []
        for variable in variables:
            is_imaginary = variable.attributes["imag"]
            self.indices.append(
                np.full(variable.shape, -1) if is_imaginary else _allocate(collector, variable)
            )
            is_complex = variable.is_complex()
            self.imaginary_indices.append(_allocate(collector, variable) if is_complex else None)
        self.size = collector.size
        first = variables[0]
        self.is_plain = len(variables) == 1 and self.size == first.size and first.is_real()
        """Whether the coefficients are the entries of one variable."""
        self.shape: tuple[int, ...] = first.shape if self.is_plain and first.ndim else (self.size,)

    def unpack(self, coef: Array) -> dict[int, Array]:
        """The value of each variable, by `id`."""
        padded = np.append(coef, 0.0)
        values = {}
        for variable, real, imaginary in self._iter_blocks():
            value = padded[real]
            if imaginary is not None:
                value = value + 1j * _get_imaginary_signs(variable) * padded[imaginary]
            values[id(variable)] = np.asarray(value)
        return values

    def pack(self, values: Mapping[int, Array]) -> Array:
        """The coefficients nearest to the values of all the variables, which are keyed by `id`."""
        sums, counts = np.zeros((2, self.size + 1))
        for variable, real, imaginary in self._iter_blocks():
            value = np.asarray(values[id(variable)])
            np.add.at(sums, real, value.real)
            np.add.at(counts, real, 1.0)
            if imaginary is not None:
                np.add.at(sums, imaginary, _get_imaginary_signs(variable) * value.imag)
                np.add.at(counts, imaginary, 1.0)
        return (sums[:-1] / counts[:-1]).reshape(self.shape)

    def make_replacements(self, coef: Expression) -> dict[int, Expression]:
        """For each variable by `id`, its part of `coef`, with the sign and symmetry it declares."""
        import cvxpy as cp

        flat = cp.vec(coef, order="C")
        replacements = {}
        for variable, real, imaginary in self._iter_blocks():
            part = _gather(flat, real, 1.0)
            if imaginary is not None:
                part = part + 1j * _gather(flat, imaginary, _get_imaginary_signs(variable))
            replacements[id(variable)] = _declare_attributes(part, variable)
        return replacements

    def _iter_blocks(self) -> zip[tuple[Expression, Array, Array | None]]:
        return zip(self.variables, self.indices, self.imaginary_indices, strict=True)


def _allocate(collector: Collector, variable: Expression) -> Array:
    attributes = variable.attributes
    if attributes["diag"] or attributes["sparsity"]:
        stored = np.diag_indices(variable.shape[0]) if attributes["diag"] else variable.sparse_idx
        indices = np.full(variable.shape, -1)
        indices[tuple(stored)] = collector.add_variable((len(stored[0]),))
        return indices
    is_symmetric = any(attributes[name] for name in ("symmetric", "hermitian", "PSD", "NSD"))
    return np.asarray(collector.add_variable(variable.shape, is_symmetric))


def _get_imaginary_signs(variable: Expression) -> Array | float:
    """The imaginary part of a Hermitian matrix is skew-symmetric."""
    if not variable.attributes["hermitian"]:
        return 1.0
    return np.sign(np.subtract.outer(*[np.arange(variable.shape[0], dtype=float)] * 2))


def _gather(flat: Expression, indices: Array, signs: Array | float) -> Expression:
    import cvxpy as cp
    import scipy.sparse as sp

    rows = np.flatnonzero(indices >= 0)
    entries = np.broadcast_to(signs, indices.shape).ravel()[rows]
    matrix = sp.csc_array((entries, (rows, indices.ravel()[rows])), (indices.size, flat.size))
    return cp.reshape(matrix @ flat, indices.shape, order="C")


def _declare_attributes(part: Expression, variable: Expression) -> Expression:
    """cvxpy's convexity rules read a variable's sign and symmetry."""
    from cvxpy.atoms.affine import wraps

    if variable.is_nonneg():
        part = wraps.nonneg_wrap(part)
    elif variable.is_nonpos():
        part = wraps.nonpos_wrap(part)
    if variable.ndim == 2 and variable.size > 1 and variable.is_hermitian():
        part = (wraps.symmetric_wrap if variable.is_real() else wraps.hermitian_wrap)(part)
    return part
