"""Hypotheses about how the frames were degraded. Each is adopted only if it explains the data better."""
