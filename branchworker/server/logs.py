"""The service's log on standard error, as text or as one JSON object a line."""

import json
import logging
import sys
import traceback
import warnings
from contextlib import suppress
from datetime import UTC
from typing import TYPE_CHECKING

from loguru import logger

# It disables the package's log when it is first imported, which must not come later.
import branchworker.workers.notifier  # noqa: F401
from branchworker.admission import redact
from branchworker.events.text import printable

if TYPE_CHECKING:
    from loguru import Message


def start(*, as_json: bool, level: str) -> None:
    logger.remove()
    logger.add(_write_json if as_json else _write_text, level=level, format="", diagnose=False)
    logger.enable("branchworker")
    logging.basicConfig(handlers=[_Forwarder()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    warnings.filterwarnings("ignore", "the journal ", RuntimeWarning)  # these are logged as well


class _Forwarder(logging.Handler):
    """uvicorn, pykka and watchdog log through the standard library."""

    def emit(self, record: logging.LogRecord) -> None:
        level = "ERROR" if record.levelno >= logging.ERROR else "WARNING"
        logger.opt(exception=record.exc_info).log(level, "{}", record.getMessage().strip())


def _write_text(message: "Message") -> None:
    record = message.record
    text = printable(redact(record["message"]))
    line = f"{record['time']:%Y-%m-%d %H:%M:%S} {record['level'].name:<7} {text}"
    _write("\n    ".join([line, *map(printable, _traceback(message).splitlines())]))


def _write_json(message: "Message") -> None:
    record = message.record
    entry = {
        "time": record["time"].astimezone(UTC).isoformat(timespec="milliseconds"),
        "level": record["level"].name.lower(),
        "message": redact(record["message"]),
        **record["extra"],
    }
    if trace := _traceback(message):
        entry["traceback"] = trace
    _write(json.dumps(entry, default=str))


def _traceback(message: "Message") -> str:
    error = message.record["exception"]
    return redact("".join(traceback.format_exception(*error))) if error else ""


def _write(line: str) -> None:
    with suppress(OSError):  # a closed terminal must not stop the final flush
        print(line, file=sys.stderr, flush=True)
