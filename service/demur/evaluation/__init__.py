"""Measures a bundle on labelled rows. Each part gives plain data, for JSON, text and the report."""
