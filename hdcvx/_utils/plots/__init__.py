"""Plots of plain arrays. matplotlib is imported on first use."""
