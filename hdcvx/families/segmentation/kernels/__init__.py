"""Compiled loops of the segmentation recursions."""
