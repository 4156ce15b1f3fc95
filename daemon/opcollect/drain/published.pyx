"""Tells the BPF program which unwind table holds at which of a process's addresses.

The program hands each stack of a process that is not listed over to the drain, so the list may be
incomplete. It may be stale for a moment too, since the drain checks each frame.
"""

cimport cython
from libc.stdint cimport UINT32_MAX

from opcollect.bpf.layout cimport MAX_PROCESS_MAPPINGS, TableMapping
from opcollect.drain.address_space cimport Mapping
from opcollect.drain.quota cimport fits, share_of
from opcollect.support cimport mix
from opcollect.unwind.tables cimport HAS_NO_TABLE

cdef extern from *:
    """
    #include <linux/bpf.h>
    #include <sys/syscall.h>
    #include <unistd.h>

    /* Without a value, it deletes the entry. */
    static int change_entry(int map, uint32_t key, const void *value)
    {
        union bpf_attr attributes;
        memset(&attributes, 0, sizeof(attributes));
        attributes.map_fd = map;
        attributes.key = (uintptr_t)&key;
        attributes.value = (uintptr_t)value;
        int command = value ? BPF_MAP_UPDATE_ELEM : BPF_MAP_DELETE_ELEM;
        return syscall(SYS_bpf, command, &attributes, sizeof(attributes));
    }
    """
    int change_entry(int map, uint32_t key, const void *value) nogil


cdef uint64_t list_mappings(TableMappings *listed, const AddressSpace *space) noexcept nogil:
    """List the mappings that have tables, and return their digest."""
    cdef const Mapping *mapping
    cdef uint64_t digest = 0
    listed.count = 0
    for mapping in space.present.items[:space.present.count]:
        if (
            mapping.table > HAS_NO_TABLE and mapping.end - mapping.bias <= UINT32_MAX
            and listed.count < MAX_PROCESS_MAPPINGS
        ):
            listed.items[listed.count] = TableMapping(
                mapping.start, mapping.end - mapping.start, mapping.start - mapping.bias,
                mapping.table, 0,
            )
            listed.count += 1
            digest = mix(mix(mix(digest, mapping.start), mapping.end), mapping.table)
    return digest


@cython.final
cdef class PublishedMappings:
    def __cinit__(self, Lock lock):
        self.lock = lock

    def use_map(self, map, size_t capacity):
        with self.lock:
            self.map, self.descriptor, self.capacity = map, map.descriptor, capacity

    cdef void publish(
        self, Publication *publication, uint32_t tgid, uint32_t owner, const AddressSpace *space
    ) noexcept nogil:
        cdef uint64_t digest = list_mappings(&self.mappings, space)
        cdef Share *share
        if publication.tgid != tgid:
            self.withdraw(publication)
        if publication.share == NULL:
            share = share_of(&self.quota, owner)
            if self.mappings.count == 0 or not fits(share, 1, self.count, self.capacity):
                return
            publication.share, publication.tgid = share, tgid
            share.used += 1
            self.count += 1
        elif digest == publication.digest:
            return
        publication.digest = digest
        if change_entry(self.descriptor, tgid, &self.mappings):
            self.withdraw(publication)

    cdef void withdraw(self, Publication *publication) noexcept nogil:
        if publication.share != NULL:
            change_entry(self.descriptor, publication.tgid, NULL)
            publication.share.used -= 1
            self.count -= 1
        publication.share, publication.checked_in = NULL, 0
