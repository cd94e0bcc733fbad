"""The terminal: messages, progress, signals and captured output."""
