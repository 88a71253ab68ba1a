"""The pieces of PyTensor graphs that every distribution shares. Importing them loads PyMC."""
