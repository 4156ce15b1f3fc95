"""The files of a session directory. docs/reference/format.md describes what readers need.

Writers also keep these there:

lock                      flock()ed by a daemon, and shared by recordings and offline changes
import.lock               flock()ed while a session is imported, or kept files are pruned
writers/                  a lease for each writer, named TOKEN,KIND,BOOT-PIDNS,PID,START,HOST, and
                          the folder `mutex`, which is taken by a rename
bounds.json               the store's defaults for max_disk, bounded_sessions and max_job_archives
state.json                the options given to `start`, until `shutdown`
pauses.json               who has paused sampling
clock.json                the time by which the store last aged
reserve                   room for expiry to work in on a full disk
opctld.log                the daemon's log
samples/SESSION/members/  an empty file for each writer's token, launch and rank

Writers keep to these rules:

- Before appending to a file, cut off its uncommitted blocks and any incomplete one.
- Store a block uncompressed rather than pass the ratio of expansion.py.
- Store a job record before committing the samples that it must list, or remove `jobs/complete`.
- Sync a job record before writing its slot in the index. Rebuild an index that is damaged.
- In compaction, keep the file's format number and copy what is unknown. Give a merged block the
  highest sequence number of its parts. Never merge journal entries that have an unknown key.
"""
