# shellcheck shell=sh
# What the deb and the rpm do around their files. A service that fails never fails the package.

interrupted=/run/opctld.interrupted

systemd_is_running() {
    [ -d /run/systemd/system ]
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
    systemd_is_running || return 0
    case $(systemctl is-active opctld.service) in
    active | activating | reloading)
        touch $interrupted
        systemctl stop opctld.service || true
        ;;
    esac
}

reload_units() {
    if systemd_is_running; then systemctl daemon-reload || true; fi
}

resume_service() {
    reload_units
    if [ -e $interrupted ]; then
        rm $interrupted
        systemctl start opctld.service || true
    fi
}

retire_service() {
    rm -f $interrupted
    if systemd_is_running; then systemctl stop opctld.socket opctld.service || true; fi
    if command -v systemctl >/dev/null; then
        systemctl --quiet --no-reload disable opctld.service opctld.socket || true
    fi
}

# The group stays with them, or its number could pass to another.
mention_profiles() {
    if [ -d /var/lib/opctl ]; then echo "opctl: the profiles in /var/lib/opctl are kept"; fi
}
