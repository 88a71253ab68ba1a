"""Clusters, with the doubt about their number, their shape and the sample. See docs/clustering.md."""
