"""Call stacks with their names: one tree, and what is computed from it."""
