"""Private daemons with one job and no store, which live as long as the command that asks."""
