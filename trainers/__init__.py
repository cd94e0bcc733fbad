"""What runs on the cluster: reading, encoding, training and the run folder."""
