"""Demur on Ray Serve. A Serve config names `demur.cluster:application` as its import path."""

from demur.transports.ray.builder import application

__all__ = ["application"]
