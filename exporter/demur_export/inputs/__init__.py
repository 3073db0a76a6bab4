"""Plans what the members take, with a file for each family of input."""
