"""A version that runs in the live one's shadow: its stored answers, and which of them is better."""
