"""The daemon. It is a program, not a library: nothing imports it."""
