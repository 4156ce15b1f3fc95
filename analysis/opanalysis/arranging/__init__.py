"""Chooses which rows a report shows, and in what order."""
