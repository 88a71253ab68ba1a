"""Components whose features are independent, each with two parameters: what RPMM splits."""
