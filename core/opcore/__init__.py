"""What the daemon and its clients share: protocol, settings, errors and file formats."""

VERSION = "0.1.0"
