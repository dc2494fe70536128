"""Worked problems on real and simulated data, and the benchmarks. Not installed."""

import importlib
import pkgutil


def list_modules(package):
    """Return the names of the public modules in a package."""
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return [m.name for m in modules if not (m.ispkg or m.name.startswith("_"))]
