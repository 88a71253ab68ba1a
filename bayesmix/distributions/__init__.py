"""The distributions that a mixture is made of. Each is one folder, found by its name."""
