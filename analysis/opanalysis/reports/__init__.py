"""Computes reports from aggregated samples, as plain data."""
