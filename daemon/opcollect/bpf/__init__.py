"""Walks stacks in the kernel, with a BPF program on the sampled events."""
