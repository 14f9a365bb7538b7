"""Readers of still-image files, one module per value of `FileFormat`.

Each exposes one function that takes a path and returns the header of every image in the file. Pixels are
decoded later, through the header's `load`.
"""
