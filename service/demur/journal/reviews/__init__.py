"""The rows that wait for a person."""
