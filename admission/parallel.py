"""The one policy for doing Git work on many repositories."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from branchworker.admission.actor import capacity

Item = TypeVar("Item")
Result = TypeVar("Result")


def fan_out(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result | Exception]:
    """Call `function` on each item, on as many threads as Git has slots.

    Results come in input order. An item that fails gives its exception and stops no other.
    """

    def attempt(item: Item) -> Result | Exception:
        try:
            return function(item)
        except Exception as error:
            return error

    pending = list(items)
    if len(pending) <= 1:
        return [attempt(item) for item in pending]
    with ThreadPoolExecutor(capacity(), thread_name_prefix="git-fan-out") as pool:
        return list(pool.map(attempt, pending))
