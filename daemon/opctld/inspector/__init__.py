"""The unprivileged process that parses users' files, so that root never has to."""
