"""Fits confidence, intervals and the gate to held-out rows, and writes the next version."""
