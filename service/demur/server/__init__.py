"""Serving without a transport: which models are loaded, and how requests share batches."""
