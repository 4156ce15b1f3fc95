"""Finds the cgroups of batch jobs, and reads the kernel's totals for them."""
