"""A module for each command. Each parses, calls and prints; its docstring is its help."""
