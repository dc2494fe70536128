"""LU factors of the fused lasso's Newton systems."""

import numpy as np
import pytest

from hdcvx.linalg.factors import Pattern


@pytest.mark.parametrize("dense", [None, np.zeros((2, 2))])
@pytest.mark.parametrize("definite", [False, True])
def test_a_singular_matrix_raises_and_a_regular_one_is_inverted(dense, definite):
    rows, columns = np.indices((2, 2)).reshape(2, 4)
    pattern = Pattern(rows, columns, np.arange(2), dense, definite)
    with pytest.raises(np.linalg.LinAlgError):
        pattern.factor(np.ones(4), np.ones(2))
    inverse = pattern.factor(np.array([2.0, 1.0, 1.0, 1.0]), np.ones(2))
    np.testing.assert_allclose(inverse(np.array([3.0, 2.0])), [1.0, 1.0])
