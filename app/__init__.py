"""What a user drives: the command line, recipes and Ray start-up."""
