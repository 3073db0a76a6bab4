"""What every other part speaks of: rows, their context, replies, and plain mathematics."""
