"""Says why a stored answer was what it was, from the journal alone."""
