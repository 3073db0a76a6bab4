"""From rows to predictions, with no transport. `predictor.py` is the path, from top to bottom."""
