"""Share a traced graph among replicas by the rows of its batch. Start at replica_graph.py."""
