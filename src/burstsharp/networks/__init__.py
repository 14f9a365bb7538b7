"""The inputs, schemas and torch modules of the neural networks."""
