"""Turns members into graphs with a bundle's interface."""
