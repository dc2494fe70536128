"""Eliminating defined, slack and epigraph variables, and constraints that a domain implies."""
