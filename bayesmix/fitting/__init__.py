"""The pass over the rows, the EM loop, its starts, the search and agglomeration."""
