"""Training the networks and exporting them as ONNX models."""
