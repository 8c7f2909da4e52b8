"""Run every row, or the named ones: `python -m benchmarks [ROW ...]`."""

import argparse
from pathlib import Path

from benchmarks import (
    branches,
    bytes_sent,
    commits,
    distant_ssh,
    first_edit,
    first_publication,
    footprint,
    http_writes,
    merges,
    neighbour,
    processes,
    pull,
    replicas,
    saves,
    signed,
)
from benchmarks.measure import Options, Ratio

ROWS = {
    "commits": commits.run,
    "signed": signed.run,
    "distant-ssh": distant_ssh.run,
    "bytes": bytes_sent.run,
    "saves": saves.run,
    "branches": branches.run,
    "first-publication": first_publication.run,
    "merges": merges.run,
    "pull": pull.run,
    "first-edit": first_edit.run,
    "http": http_writes.run,
    "neighbour": neighbour.run,
    "processes": processes.run,
    "replicas": replicas.run,
    "idle": footprint.idle,
    "outage": footprint.outage,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--gitwatch", type=Path, help="gitwatch.sh, the baseline for saves")
    parser.add_argument("--repeats", type=int, default=3, help="runs a side; the median counts")
    parser.add_argument("--chart", type=Path, help="draw the ratios into this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - ROWS.keys():
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    options = Options(arguments.repeats, arguments.gitwatch and arguments.gitwatch.resolve())
    results = []
    for name in arguments.rows or ROWS:
        for result in ROWS[name](options):
            print(result, flush=True)
            results.append(result)
    if arguments.chart:
        from benchmarks.chart import draw  # matplotlib is slow to load

        draw([result for result in results if isinstance(result, Ratio)], arguments.chart)


if __name__ == "__main__":
    main()
