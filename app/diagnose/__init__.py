"""Measure a set-up before paying for it: `profile` and `doctor`."""
