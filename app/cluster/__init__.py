"""Start or join Ray, and fit workers to its nodes."""
