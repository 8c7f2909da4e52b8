"""Reports as text. Each takes the JSON form, which is what a running service answers with."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from branchworker.events.durations import spoken
from branchworker.events.outcomes import SUSPENDED
from branchworker.events.text import counted, listed, printable
from branchworker.locations import is_local_history

_Report = dict[str, Any]
_COLOURS = {"healthy": "green", "waiting": "cyan", "held": "yellow", "suspended": "yellow"}
_PATCH_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def status(reports: list[_Report]) -> None:
    for report in reports:
        state = typer.style(report["state"], _COLOURS.get(report["state"], "red"), bold=True)
        notes = " (stalled)" * report["stalled"] + " (not running)" * (not report["running"])
        if report["state"] == "healthy" and _is_unwatched(report):
            state, notes = typer.style("not running", bold=True), ""
        typer.echo(f"{report['target']}: {state}{notes}")
        for label, value in _status_rows(report, time.time()):
            typer.echo(f"  {label:<13}{printable(value)}")
    if not reports:
        typer.echo("Nothing has been published from here")


def _is_unwatched(report: _Report) -> bool:
    """Whether its folder may have changes that nobody has looked at."""
    return bool(report["folder"]) and not report["running"] and "changed" not in report


def _is_local(report: _Report) -> bool:
    """A local history, or a clone with no remote."""
    remote, folder = Path(report["remote"] or ""), Path(report["folder"] or "")
    return remote.is_absolute() and (is_local_history(remote) or folder.is_relative_to(remote))


def _status_rows(report: _Report, now: float) -> Iterator[tuple[str, str]]:
    if report["folder"]:
        yield "folder", report["folder"]
    place = f"{report['path']}/ on " if report["path"] else ""
    # A target's own token is told neither the remote nor when a shared branch was last pushed.
    remote = f" of {report['remote']}" if report["remote"] else ""
    is_local = _is_local(report)
    yield "commits to" if is_local else "publishes to", f"{place}{report['branch']}{remote}"
    if window := report["window"]:
        who = f" by {window['author']}" if window["author"] else ""
        age = spoken(now - window["opened_at"])
        yield "open window", f"{counted(window['edits'], 'edit')}{who}, open for {age}"
    # A `sync` that could not reach the remote leaves a check of it waiting, which is no edit.
    is_probe = report["folder"] and not report["unpublished_edits"]
    if report["unpublished_age"] is not None and not is_probe:
        edits, size = counted(report["unpublished_edits"], "edit"), report["unpublished_bytes"]
        age = spoken(report["unpublished_age"])
        yield "unpublished", f"{edits}, {counted(size, 'byte')}, the oldest from {age} ago"
    elif not report.get("changed"):
        yield "unpublished", "nothing when it last ran" if _is_unwatched(report) else "nothing"
    if _is_unwatched(report):
        yield "changed", "not known; `branchworker status --fresh` looks at the files"
    elif report.get("changed"):
        for change in ("added", "modified", "deleted"):
            if paths := [it["path"] for it in report["changed"] if it["change"] == change]:
                yield change, f"{listed(paths)}, to be published at the next `sync` or `watch`"
    if behind := report.get("behind"):
        yield "behind", f"{counted(behind, 'commit')} to come down"
    pushed_at, head = report["last_push_at"], (report["head"] or "")[:7]
    last = "last commit" if is_local else "last push"
    if pushed_at is not None:
        yield last, f"{spoken(now - pushed_at)} ago; the branch is at {head}"
    elif remote and not is_local:
        yield last, "never"
    if report["remote_head"] and not is_local:
        yield "remote is at", report["remote_head"][:7]
    is_busy = report["error_kind"] == "busy"
    if report["last_error"] and not (is_busy and report["last_error"] in report["problems"]):
        yield "suspended" if is_busy else "last error", report["last_error"]
    if report["next_retry_at"] is not None and report["failures"] and not is_busy:
        due = f"in {spoken(report['next_retry_at'] - now)}"
        failures = counted(report["failures"], "failure")
        yield "next retry", f"{due if report['running'] else 'at the next start'}, after {failures}"
    if report["suspended"] and not any(it.startswith(SUSPENDED) for it in report["problems"]):
        yield "suspended", "nothing is published until `branchworker resume`"
    for old in report["elsewhere"]:
        yield "elsewhere", f"{elsewhere(old)}; see `branchworker pending`"
    for it in report["conflicts"]:
        yield "conflict", f"{conflict(it)}; see `branchworker conflicts`"
    if report["refused"]:
        yield "refused", f"{counted(report['refused'], 'write')}; see `branchworker refused`"
    for problem in report["problems"]:
        yield "problem", problem
    for note in report.get("notes", ()):
        yield "note", note
    if report["error"]:
        yield "error", report["error"]


def conflict(found: _Report) -> str:
    def version(side: str) -> str:
        if found["mine_is_in"] == side:
            return "your version"
        if (commit := found[f"{side}_from"]) is None:
            return "another version" if found["mine_is_in"] or side == "copy" else "one version"
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(commit["date"]))
        return f"the version by {commit['author']} of {moment}"

    file = f"has {version('path')}" if found["path_exists"] else "was renamed or deleted"
    return f"{found['path']} {file}, and {found['copy']} has {version('copy')}"


def elsewhere(old: _Report) -> str:
    place = f"{old['branch']} of {old['remote'] or 'the earlier remote'}"
    why = f" ({old['error'].rstrip('.')})" if old["error"] else ""
    return f"{counted(old['edits'], 'edit')} waiting for {place}{why}"


def log(reports: list[_Report]) -> None:
    for report in _sections(reports):
        for commit in report["commits"]:
            date = time.strftime("%Y-%m-%d %H:%M", time.localtime(commit["date"]))
            author = printable(commit["author"].rpartition(" <")[0])
            short = typer.style(commit["id"][:7], "yellow")
            typer.echo(f"{short} {date} {author}: {printable(commit['subject'])}")


def diff(reports: list[_Report]) -> None:
    for report in _sections([it for it in reports if it["files"] or it["error"]]):
        for file in report["files"]:
            patch = (
                file["patch"].removesuffix("\n") or f"{file['change']} {printable(file['path'])}"
            )
            for line in patch.split("\n"):
                shown = "\t".join(map(printable, line.split("\t")))
                typer.secho(shown, fg=_PATCH_COLOURS.get(line[:1]))


def _sections(reports: list[_Report]) -> Iterator[_Report]:
    for report in reports:
        if len(reports) > 1:
            typer.secho(f"{report['target']}:", bold=True)
        if report["error"]:
            typer.echo(printable(f"{report['target']}: {report['error']}"), err=True)
        yield report
