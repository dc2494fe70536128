"""Gathering the dense parts of an affine map in few large products, however they were written."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.operators.affine import AffineMap, Product, make_selection

MIN_DENSE_SIDE = 8
DENSE_FRACTION = 0.5


def make_convolution(kernel: Array, size: int) -> sparse.sparray:
    """The matrix of the full convolution of `size` entries with a kernel."""
    taps = np.flatnonzero(kernel) if kernel.any() else np.zeros(1, int)
    shape = size + len(kernel) - 1, size
    return sparse.diags_array(list(kernel[taps]), offsets=-taps, shape=shape, format="csr")


def make_convolution_operator(kernel: Array, size: int) -> sparse.linalg.LinearOperator:
    """The full convolution with a long kernel, by Fourier transforms."""
    from scipy.signal import fftconvolve
    from scipy.sparse.linalg import LinearOperator

    return LinearOperator(
        (size + len(kernel) - 1, size),
        lambda x: fftconvolve(x.ravel(), kernel),
        lambda u: fftconvolve(u.ravel(), kernel[::-1], "valid"),
        dtype=float,
    )


def _extract_dense_columns(argument: AffineMap) -> AffineMap:
    """The map with the dense columns of its sparse matrix in a product. Intercepts stay."""
    matrix, row_count = argument.matrix, argument.row_count
    if row_count < MIN_DENSE_SIDE or matrix.nnz < DENSE_FRACTION * MIN_DENSE_SIDE * row_count:
        return argument
    counts = np.bincount(matrix.indices, minlength=argument.column_count)
    columns = np.flatnonzero(counts > DENSE_FRACTION * row_count)
    dense = matrix[:, columns].toarray()
    is_varying = np.ptp(np.abs(dense), axis=0) > 0
    if is_varying.sum() < MIN_DENSE_SIDE:
        return argument
    inputs = make_selection(columns[is_varying], argument.column_count)
    remainder = matrix.copy()
    remainder.data[np.isin(matrix.indices, columns[is_varying])] = 0.0
    remainder.eliminate_zeros()
    product = Product(np.ascontiguousarray(dense[:, is_varying]), 1, inputs)
    return AffineMap(remainder, argument.offset, (*argument.products, product))


def _get_outputs(product: Product) -> sparse.csr_array:
    if product.outputs is not None:
        return product.outputs
    return sparse.eye_array(product.matrix.shape[0] * product.width, format="csr")


def _join_inputs(products: list[Product]) -> Product:
    """Products of one matrix with several vectors, as its product with one matrix."""
    (row_count, inner), width = products[0].matrix.shape, len(products)
    inputs = sparse.vstack([each.inputs for each in products], format="csr")
    outputs = sparse.hstack([_get_outputs(each) for each in products], format="csr")
    return Product(
        products[0].matrix,
        width,
        inputs[np.arange(width * inner).reshape(width, -1).T.ravel()],
        outputs[:, np.arange(width * row_count).reshape(width, -1).T.ravel()],
    )


def _join_matrices(products: list[Product]) -> Product:
    """Σ X_k V_k as [X_1 X_2 …] times the stacked V_k."""
    inputs = sparse.vstack([each.inputs for each in products], format="csr")
    return replace(products[0], matrix=np.hstack([each.matrix for each in products]), inputs=inputs)


def fuse_products(argument: AffineMap) -> AffineMap:
    """An equal map with as few dense products as possible."""
    argument = _extract_dense_columns(argument)
    if len(argument.products) < 2:
        return argument
    by_outputs: dict[object, list[Product]] = {}
    for product in argument.products:
        key: object = id(product)
        if isinstance(product.matrix, np.ndarray):
            outputs = _get_outputs(product)
            arrays = outputs.data, outputs.indices.astype(int), outputs.indptr.astype(int)
            key = product.width, outputs.shape, *(each.tobytes() for each in arrays)
        by_outputs.setdefault(key, []).append(product)
    by_matrix: dict[int, list[Product]] = {}
    for group in by_outputs.values():
        product = _join_matrices(group) if len(group) > 1 else group[0]
        is_joinable = product.width == 1 and isinstance(product.matrix, np.ndarray)
        by_matrix.setdefault(id(product.matrix if is_joinable else product), []).append(product)
    products = (_join_inputs(group) if len(group) > 1 else group[0] for group in by_matrix.values())
    return replace(argument, products=tuple(products))
