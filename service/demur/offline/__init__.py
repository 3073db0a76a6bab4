"""Calibration and evaluation, which work on labelled rows and need no server."""
