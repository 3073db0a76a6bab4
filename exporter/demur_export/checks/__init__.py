"""Refuses graphs whose answers can't be trusted."""
