"""What the push cooldown buys in requests and costs in waiting: `python -m benchmarks.cooldown`.

Real actors push to a counting `git http-backend`. The clock is manual, so the figures do not
depend on the machine or its load, and the waits leave out the time that a push itself takes.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

from fixtures.workloads import WORKLOADS, run

COOLDOWNS = (0, 1, 5)


def main() -> None:
    print(
        "| Workload | Cooldown | Commits | Requests | Mean wait | Longest wait | Wait for a save |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for workload in WORKLOADS:
        for cooldown in COOLDOWNS:
            with TemporaryDirectory() as folder:
                cost = run(workload, cooldown, Path(folder, "plain"))
                saved = run(workload, cooldown, Path(folder, "saved"), save=True)
            waits = (cost.mean_wait, cost.longest_wait, saved.last_wait)
            print(
                f"| {workload.name} | {cooldown} s | {cost.commits} | {cost.requests} |",
                *(f"{wait:.1f} s |" for wait in waits),
                flush=True,
            )


if __name__ == "__main__":
    main()
