"""Measures how far labelled rows depend on each other, beyond what the user has said."""
