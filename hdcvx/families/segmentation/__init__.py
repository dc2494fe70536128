"""Exact segmentation: Potts, and change points in a regression."""
