"""Lays reports out for people and for other programs."""
