"""The Python API, whose names `demur` exports."""
