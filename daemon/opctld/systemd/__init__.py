"""Life under systemd: readiness, the watchdog, the start socket and the journal."""
