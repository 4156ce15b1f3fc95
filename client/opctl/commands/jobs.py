"""List and rank the batch jobs: each one's owner, span, use of its allocation and main finding.

It reads every session of this node's store and the archives of your finished jobs; `opctl dump`
stores the last seconds. For a cluster, give each node's store:

  opctl jobs --session-dir '/shared/opctl/*' --since '7 days ago' --sort wasted --limit 20
"""

import argparse
import sys

from opanalysis.render.header import describe_stores
from opanalysis.render.jobs import render_jobs, render_sums
from opanalysis.render.spreadsheet import write_csv
from opanalysis.summary import ranking
from opcore.errors import UsageError
from opcore.text import printable
from opctl import prometheus
from opctl.arguments.reading import add_reading, count
from opctl.job_listing import Jobs
from opctl.output import print_json, warn

_FIGURES = ("cpu_seconds", "elapsed_seconds", "used_percent", "useful_percent", "wasted_seconds")
_JOB_COLUMNS = ("job", "cluster", "user", "uid", "start", "end", "hosts", "cpus", *_FIGURES)
_MORE_JOB_COLUMNS = ("finding", "oom_kills", "samples", "app", "app_percent", "store", "job_id")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print JSON")
    formats.add_argument("--csv", action="store_true", help="print CSV")
    formats.add_argument(
        "--prometheus", action="store_true", help="print the totals in Prometheus's text format"
    )
    parser.add_argument(
        "--by", type=str.lower, choices=ranking.GROUPINGS, help="sum the jobs that have this alike"
    )
    parser.add_argument(
        "--sort",
        type=str.lower,
        choices=list(ranking.ORDERS),
        help="the largest first, or the oldest (default: start; with --by, wasted)",
    )
    parser.add_argument("-n", "--limit", type=count, metavar="N", help="only the first N rows")
    parser.add_argument("--finished", action="store_true", help="leave out the running jobs")
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    by = arguments.by
    if arguments.prometheus and (by or arguments.limit):
        raise UsageError("--prometheus prints the totals of all jobs", "leave out --by and --limit")
    jobs = Jobs(arguments)
    rows = ranking.grouped(jobs.rows, by) if by else list(jobs.rows)
    rows = ranking.ordered(rows, arguments.sort or ("wasted" if by else "start"))[: arguments.limit]
    stores = [{"path": path, "sessions": sessions} for path, sessions in jobs.stores.items()]
    if arguments.prometheus:
        print(prometheus.render_jobs(ranking.total(rows)), end="")
    elif arguments.json:
        print_json(({"by": by, "rows": rows} if by else {"jobs": rows}) | {"stores": stores})
    elif arguments.csv and by:
        write_csv([by, "jobs", "allocated_seconds", *_FIGURES], rows, sys.stdout)
    elif arguments.csv:
        flat = [row | {"hosts": " ".join(row["hosts"])} for row in rows]
        write_csv([*_JOB_COLUMNS, *_MORE_JOB_COLUMNS], flat, sys.stdout)
    elif rows:
        print(*(render_sums(rows, by) if by else render_jobs(rows)), sep="\n")
    else:
        print(*(printable(f"Store:    {text}") for text in describe_stores(stores)), sep="\n")
        print(printable(f"There are no jobs: {jobs.why_empty or 'none has finished'}."))
    for warning in jobs.warnings:
        warn(warning)
