"""Exposure brackets: their detection, and the conversion of their frames to one range of radiance."""
