"""Makes bundles from trained members or a table, and compresses them. See the extra `export`."""

from demur_export.api import export
from demur_export.compression.api import compress
from demur_export.training.api import train

__all__ = ["compress", "export", "train"]
