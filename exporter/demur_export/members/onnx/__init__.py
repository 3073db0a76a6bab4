"""Members that are already ONNX files."""
