"""Input validation, display, threads and compilation, which know no model."""
