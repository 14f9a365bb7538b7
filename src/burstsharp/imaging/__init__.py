"""The image formation model: blur, color mixing, sampling, noise, and the resulting normal equations."""
