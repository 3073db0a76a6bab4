"""Works out a bundle's inputs, targets and classes."""
