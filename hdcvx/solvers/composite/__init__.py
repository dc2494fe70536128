"""The native solver and the certificate of any sum of convex functions of affine maps."""
