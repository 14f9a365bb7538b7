"""Torch sources of the phone app's ONNX graphs. `python -m burstsharp.training.phone` exports them."""
