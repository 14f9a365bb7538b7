"""Initial registration of each frame to the reference: geometry, optical flow, exposure and gyroscope."""
