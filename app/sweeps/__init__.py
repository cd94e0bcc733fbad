"""Sweeps: Ray Tune picks and stops the trials, and each trial is an ordinary run."""
