"""Cluster files for the clouds, and what runs on their nodes beside Ray."""
