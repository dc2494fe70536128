"""Benchmarks. Each module named in `FAMILIES` has `BENCHMARKS`, a list of table rows."""

FAMILIES = (
    "regression",
    "glm",
    "multi",
    "penalties",
    "survival",
    "customised",
    "tuning",
    "linear",
    "graphical",
    "graph_models",
    "fused",
    "segmentation",
    "completion",
    "functional",
    "composed",
    "startup",
)
