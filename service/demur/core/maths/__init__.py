"""Mathematics and the gate: plain functions of arrays, with no files or network."""
