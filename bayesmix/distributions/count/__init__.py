"""Components of independent counts, with overdispersion and excess zeros."""
