"""Components whose columns are of several kinds."""
