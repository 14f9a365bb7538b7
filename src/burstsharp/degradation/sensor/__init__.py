"""Errors that are fixed to the sensor: defective pixels, line offsets and fixed-pattern noise.

Frame k records y(p) = gain * scene(H p) + offset + f(p) + noise at sensor position p, and f is the same in
every frame. `defects.estimate_sensor_defects` is the entry point.
"""
