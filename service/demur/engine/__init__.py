"""Runs an ensemble's members with onnxruntime, on the CPU or on GPUs. Start at engine.py."""
