"""Estimation of the image and of the burst's parameters from the registered samples.

`BurstModel` holds the parameters and is immutable: a function that estimates some of them returns a new
model. `Tile` and `FrameSamples` hold the large arrays and are mutable, but only this package writes them.
"""
