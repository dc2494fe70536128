"""Models, points, certificates, solutions and paths, and the dispatch between them."""
