# Shares a bounded table among owners by a dynamic threshold: nobody may hold more than is free.
# So there is always room for an owner who has little, however much another one wants.

from libc.stdint cimport uint32_t

cdef enum:
    MAX_SHARES = 256

ctypedef struct Share:
    size_t used
    uint32_t owner

ctypedef struct Quota:
    size_t count
    Share shares[MAX_SHARES]

cdef inline Share *share_of(Quota *quota, uint32_t owner) noexcept nogil:
    """Return an owner's share. Owners beyond MAX_SHARES have the last one in common."""
    cdef Share *unused = NULL
    cdef Share *share
    for share in quota.shares[:quota.count]:
        if share.owner == owner:
            return share
        if share.used == 0:
            unused = share
    if unused == NULL:
        if quota.count == MAX_SHARES:
            return &quota.shares[MAX_SHARES - 1]
        unused = &quota.shares[quota.count]
        quota.count += 1
    unused.owner = owner
    return unused

cdef inline bint fits(const Share *share, size_t amount, size_t used, size_t limit) noexcept nogil:
    return share.used + amount + used + amount <= limit

cdef inline bint admit(
    Quota *quota, uint32_t owner, size_t amount, size_t used, size_t limit
) noexcept nogil:
    """Charge an owner for growing a table that never shrinks. Return False if it may not.

    The first half of the table is free to all, so the usual case costs one comparison.
    """
    if 2 * (used + amount) <= limit:
        return True
    cdef Share *share = share_of(quota, owner)
    if not fits(share, amount, used, limit):
        return False
    share.used += amount
    return True
