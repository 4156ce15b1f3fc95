"""The limits on proxies, which both they and the daemon need."""

IDLE_SECONDS = 10
MAX_SECONDS = 60
# A request to start a proxy lists all of a user's groups.
MAX_MESSAGE_BYTES = 256 * 1024
