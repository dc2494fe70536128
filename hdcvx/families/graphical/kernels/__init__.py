"""Compiled loops of the graphical models."""
