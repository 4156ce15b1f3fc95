"""Counts events in a command, a process, a cgroup or some CPUs."""
