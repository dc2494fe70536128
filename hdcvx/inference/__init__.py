"""Confidence intervals and p-values for penalised regressions and Gaussian graphs."""

from hdcvx.inference.debiased import debiased_lasso
from hdcvx.inference.edges import DebiasedEdges, debiased_edges
from hdcvx.inference.intervals import DebiasedLasso
from hdcvx.inference.joint import GroupTest

__all__ = ["DebiasedEdges", "DebiasedLasso", "GroupTest", "debiased_edges", "debiased_lasso"]
