"""What sampling costs, and the rate that keeps that within `--max-overhead`."""
