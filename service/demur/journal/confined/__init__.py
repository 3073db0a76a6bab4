"""What a confined key finds, and is shown, in the journal."""
