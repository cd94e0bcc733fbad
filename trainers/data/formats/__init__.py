"""One reader for each file format. All of them yield `Fields`."""
