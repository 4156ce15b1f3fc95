"""Processes that read files as a user, where FUSE lets in nobody else, not even root."""
