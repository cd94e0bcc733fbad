"""Evaluate runs on labelled drawings, and write submissions."""
