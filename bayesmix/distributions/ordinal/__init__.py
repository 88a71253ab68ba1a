"""Components of independent columns with ordered levels."""
