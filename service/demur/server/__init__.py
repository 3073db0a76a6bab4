"""Serving, with no transport. `data_plane.py` takes a request from its rows to its reply."""
