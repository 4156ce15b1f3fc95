"""Opens the kernel's performance events and their rings."""
