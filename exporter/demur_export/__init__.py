"""Turns trained members, or a table, into a bundle. Read `api.py` first."""
