"""Puts checked graphs together with what the training rows teach, as a bundle."""
