"""Judges a job or a recording: where its core-hours went, and what would save some.

`judge` makes a `host` of each node's `costs` and `usage`. `node` applies the rules of `cores`,
`threads` and `code` to that. `verdict` adds the nodes up and compares the `ranks`. `report` gives
one job's summary, and `listing` a row for each job.
"""
