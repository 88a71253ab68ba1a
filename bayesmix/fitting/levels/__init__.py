"""The model of columns whose cells take one of a list of levels."""
