"""Measures batch jobs and recorded commands, for their job records."""
