"""The statistics: plain functions of arrays, with no files or network."""
