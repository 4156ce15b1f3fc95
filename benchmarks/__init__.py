"""Speed, size and memory, each beside its peer in one run. See docs/dev/performance.md."""
