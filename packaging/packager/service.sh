# shellcheck shell=sh
# What the deb and the rpm do around their files. A service that fails never fails the package.

interrupted=/run/opctld.interrupted

systemd_is_running() {
    [ -d /run/systemd/system ]
}

ask_daemon() {
    /usr/bin/opctl "$@" --session-dir /var/lib/opctl
}

mention_other_daemon() {
    if ask_daemon status >/dev/null 2>&1; then
        echo "opctl: an opctld that systemd did not start is left running, on the old version" >&2
    fi
}

add_group() {
    if command -v systemd-sysusers >/dev/null; then
        systemd-sysusers opctl.conf
    elif ! getent group opctl >/dev/null; then
        groupadd --system opctl
    fi
}

# Before its files change: the daemon starts inspectors up to its last dump, and they must be of
# its own version.
interrupt_service() {
    case $(systemd_is_running && systemctl is-active opctld.service) in
    active | activating | reloading)
        ask_daemon status --json >$interrupted 2>/dev/null || true
        systemctl stop opctld.service || true
        ;;
    esac
    mention_other_daemon
}

reload_units() {
    if systemd_is_running; then systemctl daemon-reload || true; fi
}

resume_service() {
    reload_units
    if [ -e $interrupted ]; then
        # A service always starts by sampling, but someone may have been promised the counters.
        if systemctl start opctld.service && grep -q '"state": "stopped"' $interrupted; then
            ask_daemon stop || true
        fi
        rm $interrupted
    fi
}

retire_service() {
    rm -f $interrupted
    if systemd_is_running; then systemctl stop opctld.socket opctld.service || true; fi
    if command -v systemctl >/dev/null; then
        systemctl --quiet --no-reload disable opctld.service opctld.socket || true
    fi
    mention_other_daemon
}

# The group stays with them, or its number could pass to another.
mention_profiles() {
    if [ -d /var/lib/opctl ]; then echo "opctl: the profiles in /var/lib/opctl are kept"; fi
}
