"""PyTorch members: loads them as people save them, and converts each to ONNX."""

from demur_export.members.pytorch.loading import load_members

__all__ = ["load_members"]
