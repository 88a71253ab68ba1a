"""Models in netCDF files. docs/saving.md lists what a file holds, and every later release must read it."""
