"""Images cut into connected regions by clustering their pixels."""
