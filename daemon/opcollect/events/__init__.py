"""Event names, and where their codes come from: the kernel's ABI, sysfs and libpfm4."""
