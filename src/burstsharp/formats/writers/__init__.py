"""Output encoders. Each image format's module has `write(path, output)`, which takes an `OutputImage`."""
