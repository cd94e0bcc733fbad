"""From the DATA of a command to a prepared dataset."""
