"""Display rendering of reconstructed values: RAW development, HDR tone mapping, contrast stretching."""
