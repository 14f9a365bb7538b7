"""Optimization algorithms and the Huber prior, independent of frames and tiles."""
