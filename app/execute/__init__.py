"""Carry out a request in this process, and return its result."""
