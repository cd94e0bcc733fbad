"""The run folder, which is the truth about a run. docs/formats.md shows its layout."""
