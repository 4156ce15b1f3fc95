"""The daemon. It is a program, not a library: nothing imports it.

A request comes from `opctl.Client` through opcore/connection.py. server/admission.py learns from
the kernel who sent it, and server/commands.py checks its arguments and the sender's rights. The
control thread runs it in control/, and server/server.py sends back the result or the error.

The threads, and what each must not do:

drain     Empties the rings, from ten times a second while programs start to once a second while
          none does. It never takes the GIL or touches a file system.
watchers  One applies process records as they come, and two capture new programs. They never take
          the GIL, and never all capture at once.
main      Serves the socket, and answers `status` and `counters`. It never blocks.
control   Runs the other commands one at a time, flushes, and compacts in short steps. It never
          waits without a bound for a user's files.
tracker   Hands the drain's requests to the workers, and does none of the work itself.
workers   Read /proc, open files and write kept files. Each owner has a pool, with a serial queue
          for each process or device, so that a hang holds up nothing else.
spawner   Starts inspectors and the proxies' fork server. It runs no Python, and has no user's file
          open.
reader    Opens ordinary users' own sample files for them, and lends them BPF programs.
jobs      Waits for cgroups to come and go, and has the workers read each job's totals. In the
          daemon of `record`, the control thread reads them.
signals   Replaces the reader in the daemon of `record`. It follows the command to other CPUs, and
          flushes each second after SIGTERM.
lease     Renews this writer's lease.
log       Writes the log from a bounded queue, so that no other thread waits.
watchdog  Feeds systemd's watchdog, unless the drain stands still.
"""
