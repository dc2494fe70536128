"""The short cuts for selections, against dense products."""

import numpy as np
import pytest
from scipy import sparse

from hdcvx.operators.affine import make_selection
from hdcvx.operators.sparse_map import SparseMap

SCALES = np.array([2.0, -1.0, 0.5])


@pytest.mark.parametrize(
    ("matrix", "is_selection"),
    [
        (make_selection(np.array([1, 2, 3]), 5, SCALES), True),
        (make_selection(np.array([4, 0, 4]), 5, SCALES), True),
        (sparse.csr_array([[1.0, 2, 0, 0, 0], [0, 0, 0, 0, 0], [0, 0, 3, 0, 0]]), False),
    ],
)
def test_products_equal_the_dense_ones(matrix, is_selection):
    values = np.random.default_rng(0).normal(size=(5, 3))
    operator = SparseMap(matrix)
    dense = matrix.toarray()
    assert (operator.selection is not None) == is_selection
    np.testing.assert_allclose(operator.apply(values[:, 0]), dense @ values[:, 0])
    np.testing.assert_allclose(operator.apply_adjoint(values[0]), values[0] @ dense)
    np.testing.assert_allclose(operator.multiply_left(values), values @ dense)
