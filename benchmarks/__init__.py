"""Speed, size and memory, each beside its peer in the same run. See docs/performance.md."""
