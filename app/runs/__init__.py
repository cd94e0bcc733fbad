"""Launch a run, drive it to its end, and stop or delete it."""
