"""Finds out who is connecting, and whether there is room for them."""

import ctypes
import os
import socket
import time
from collections.abc import Iterable

from opcore import protocol
from opcore.errors import TooManyConnections
from opctld.server import limits
from opctld.server.request import Peer

_SO_PEERGROUPS = 59
_getsockopt = ctypes.CDLL(None).getsockopt


def _refusal(message: str, hint: str) -> bytes:
    return protocol.encode(protocol.failure(TooManyConnections(message, hint)))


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
        self.user_limits = limits.LimitsByUser()

    def peer_of(self, accepted: socket.socket) -> Peer:
        pid, uid, gid = protocol.peer_credentials(accepted)
        is_admin = uid in (0, os.geteuid()) or self._admin_group in (gid, *_groups_of(accepted))
        return Peer(uid, is_admin, pid)

    def refusal_of(self, peer: Peer, connected: Iterable[Peer]) -> bytes | None:
        """Return the encoded reply that refuses a new connection, or None to admit it."""
        now = time.monotonic()
        if not peer.is_admin and self.user_limits[peer.uid].connections.ready_at > now:
            return _TOO_OFTEN
        others = list(connected)
        if not peer.is_admin:
            self.user_limits[peer.uid].connections.charge(now)
            self.user_limits.forget_idle({other.uid for other in others}, now)
        if is_full(peer, others, limits.MAX_CONNECTIONS, limits.MAX_CONNECTIONS_A_USER):
            return _TOO_MANY
        return None


def is_full(peer: Peer, others: list[Peer], limit: int, limit_a_user: int) -> bool:
    """Whether `others` leave no room for this peer.

    Administrators have `limit` places. Everyone else shares as many, with `limit_a_user` for each.
    """
    alike = [other.uid for other in others if other.is_admin == peer.is_admin]
    return len(alike) >= limit or (not peer.is_admin and alike.count(peer.uid) >= limit_a_user)


def _groups_of(connection: socket.socket) -> tuple[int, ...]:
    """Return the supplementary groups that the peer had when it connected.

    Unlike a lookup by pid, this cannot race with the peer.
    """
    # Python's own getsockopt has room for 256 at most. The first call fails, and tells the size.
    option = connection.fileno(), socket.SOL_SOCKET, _SO_PEERGROUPS
    size = ctypes.c_uint32(0)
    _getsockopt(*option, None, ctypes.byref(size))
    groups = (ctypes.c_uint32 * (size.value // 4))()
    return () if _getsockopt(*option, groups, ctypes.byref(size)) else tuple(groups)
