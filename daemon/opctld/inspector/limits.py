"""The limits on an inspector, which both it and the daemon need."""

IDLE_SECONDS = 10
MAX_SECONDS = 60
MAX_MEMORY_BYTES = 2 * 1024**3
MAX_MESSAGE_BYTES = 4096
# The uid and gid of nobody. Asking a name service for them could hang.
OVERFLOW_ID = 65534
