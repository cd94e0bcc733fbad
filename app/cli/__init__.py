"""The command line: flags in, a report or JSON out."""
