"""Training the network that estimates the PSF."""
