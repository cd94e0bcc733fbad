"""Cloud clusters: checking their files, and hearing their spot notices."""
