"""The torch backend, which runs the solver on a GPU.

The solver's NumPy code runs unchanged on `DeviceArray`. Each function that is decorated with
`dispatch_by_device` (compiled kernels, OpenCV filters and the network stage) has a torch kernel here, under
the same name and with the same positional parameters.
"""
