"""Video decoding with exact frame indices, fast seeking and full-precision color conversion."""
