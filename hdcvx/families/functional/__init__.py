"""Regression of curves on curves and on numbers."""
