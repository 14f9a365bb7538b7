"""Training the learned prior and the PSF regression."""
