"""Running under systemd: readiness, the watchdog, socket activation and restarts."""
