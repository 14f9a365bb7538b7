"""Training the flow and merging networks of M3Cam."""
