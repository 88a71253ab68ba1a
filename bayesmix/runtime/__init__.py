"""What every layer runs on: compilation, vector lanes, threads and progress."""
