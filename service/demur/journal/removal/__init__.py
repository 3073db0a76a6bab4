"""Takes rows out of the journal: by age, or by whom they are about."""
