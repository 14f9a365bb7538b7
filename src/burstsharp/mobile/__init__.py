"""The Python implementation of the phone app's pipeline, which runs the same ONNX files as the app."""
