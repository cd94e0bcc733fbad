"""What runs on a cloud's nodes beside Ray."""
