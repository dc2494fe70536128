"""CLIME: the precision matrix of least ℓ1 norm that nearly inverts the covariance."""
