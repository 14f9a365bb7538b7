"""The one pipeline that every entry point calls, and those entry points.

config = parse_run_config(...)
registration = register_burst(open_inputs(source, ...), config)
reconstructor = calibrate(registration.model, config)
reconstruction = reconstructor.reconstruct(box)
"""
