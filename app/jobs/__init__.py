"""Commands as Ray jobs: `request` sends one, `entry` runs it, and `follow` watches it."""
