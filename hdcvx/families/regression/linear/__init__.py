"""Least squares, the Dantzig selector and basis pursuit."""
