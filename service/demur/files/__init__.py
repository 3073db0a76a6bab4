"""Matches users' tables and arrays to a model's inputs."""
