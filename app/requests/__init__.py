"""What can be asked of Sketchray, and what it answers, as typed data that travels as JSON."""
