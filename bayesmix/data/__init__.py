"""Input, checked once, and what a fit needs to know about it."""
