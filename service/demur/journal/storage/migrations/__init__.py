"""Alembic's steps from each journal format to the next."""
