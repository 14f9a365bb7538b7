"""Training of the spectral network."""
