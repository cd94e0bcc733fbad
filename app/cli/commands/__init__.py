"""The commands: arguments in, a `Result` out. The work itself is done elsewhere in `app`."""
