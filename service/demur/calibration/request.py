"""INTERIM: for the benchmarks."""

from demur.core.calibration_request import CalibrationRequest as Request

__all__ = ["Request"]
