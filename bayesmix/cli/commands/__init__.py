"""The commands. Each module here is one: ``fit.py`` holds the function ``fit``.

All are imported for ``--help``, so they import NumPy and the rest of bayesmix inside the function.
To stop with a message, raise ``ValueError``; to warn, use ``warnings.warn``.
"""
