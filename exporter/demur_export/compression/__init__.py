"""Gives a version a student, which answers the rows that it would decide as the members do."""
