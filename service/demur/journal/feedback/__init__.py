"""Outcomes, and what follows from them: live figures, the breaker and adaptive intervals."""
