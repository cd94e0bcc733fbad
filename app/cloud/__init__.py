"""Cluster files for clouds and SSH hosts, and what runs on their nodes beside Ray."""
