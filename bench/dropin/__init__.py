"""Libraries that are written for onnxruntime, on onnxruntime and on the drop-in."""
