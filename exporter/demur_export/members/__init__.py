"""Opens members, whichever framework made them. Only `pytorch` imports torch."""
