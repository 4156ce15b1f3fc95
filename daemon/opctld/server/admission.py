"""Finds out who is connecting, and whether there is room for them."""

import os
import socket
import struct
import time
from collections.abc import Iterable

from opcore import protocol
from opcore.errors import OpctlError
from opctld.server import limits
from opctld.server.commands import Peer

_SO_PEERGROUPS = 59


def _refusal(message: str, hint: str) -> bytes:
    return protocol.encode(protocol.failure(OpctlError(message, hint)))


_TOO_MANY = _refusal(
    "the daemon has too many connections",
    "close the clients that you no longer need, or try again in a moment",
)
_TOO_OFTEN = _refusal(
    f"you connect to the daemon more than {limits.CONNECTION_RATE} times a second",
    "keep one connection open, as an opctl.Client does",
)


class Admission:
    def __init__(self, admin_group: int | None) -> None:
        self._admin_group = admin_group
        self.accounts = limits.Accounts()

    def peer_of(self, accepted: socket.socket) -> Peer:
        pid, uid, gid = protocol.peer_credentials(accepted)
        is_admin = uid in (0, os.geteuid()) or self._admin_group in (gid, *_groups_of(accepted))
        return Peer(uid, is_admin, pid)

    def refusal_of(self, peer: Peer, connected: Iterable[Peer]) -> bytes | None:
        """The reply that turns a new connection away, if it must be."""
        now = time.monotonic()
        if not peer.is_admin and self.accounts[peer.uid].connections.ready_at > now:
            return _TOO_OFTEN
        others = list(connected)
        if not peer.is_admin:
            self.accounts[peer.uid].connections.charge(now)
            self.accounts.forget_idle({other.uid for other in others}, now)
        if is_full(peer, others, limits.MAX_CONNECTIONS, limits.MAX_CONNECTIONS_A_USER):
            return _TOO_MANY
        return None


def is_full(peer: Peer, others: list[Peer], limit: int, limit_a_user: int) -> bool:
    """Administrators count against `limit` among themselves, and so does everyone else."""
    alike = [other.uid for other in others if other.is_admin == peer.is_admin]
    return len(alike) >= limit or (not peer.is_admin and alike.count(peer.uid) >= limit_a_user)


def _groups_of(connection: socket.socket) -> tuple[int, ...]:
    """The peer's supplementary groups when it connected, which no later lookup can race."""
    try:
        packed = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, 1024)
    except OSError:
        return ()
    return struct.unpack(f"{len(packed) // 4}I", packed)
