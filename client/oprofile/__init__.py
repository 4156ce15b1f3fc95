"""OProfile's command names. Each translates arguments for the one engine, and lays out results."""
