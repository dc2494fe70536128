"""Saving a regression's predictor to a file, and loading it."""
