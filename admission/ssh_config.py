"""The user's ssh configuration files, and a view of them without the user's keys.

`IdentitiesOnly` still offers every key that the configuration names, and no option clears them.
"""

import glob
import os
import pwd
import re
import shlex
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

from branchworker.system.scratch import ScratchDirectory

_SYSTEM = Path("/etc/ssh/ssh_config")
_DEEPEST_INCLUDE = 16  # as in ssh
_LINE = re.compile(r'[ \t]*"?(\w*)"?[ \t=]*(.*)')
_SHELL_WORD = r"""(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+"""
# An option with its value, or any other word, so that no match begins inside quotes.
_ARGUMENT = re.compile(rf"(?:-[io]\s*)?{_SHELL_WORD}")
_KEY_OPTION = re.compile(r"""-i|-o\s*['"]?(?i:IdentityFile)""")


def files_of(command: str, cwd: Path | None) -> list[Path]:
    """Those that this ssh command reads, in order."""
    words = shlex.split(command.replace(" -F", " -F "))
    named = [file for option, file in pairwise(words) if option == "-F"]
    if not named:
        return [_users_directory() / "config", _SYSTEM]
    file = Path(cwd or "", os.path.expandvars(os.path.expanduser(named[-1])))
    return [] if named[-1] == "none" else [file.absolute()]


def without_key_options(command: str) -> str:
    return _ARGUMENT.sub(lambda it: "" if _KEY_OPTION.match(it[0]) else it[0], command)


@contextmanager
def without_keys(files: list[Path], hosts: Collection[str]) -> Iterator[Path | None]:
    """A file for `-F` that names no key for `hosts`, or None if `files` name none anyway.

    ssh hands it on to a jump host's connection, so other hosts keep their keys.
    """
    if not any(_names_key(it, _includes_start(it), 0) for it in files):
        yield None
        return
    with ScratchDirectory(prefix="bw-ssh-") as directory:
        copies = [_copied(it, _includes_start(it), Path(directory), 0) for it in files]
        others = ",".join(["*", *(f"!{host}" for host in hosts)])
        lines = [f"Match originalhost {','.join(hosts)}", *map(include, copies)]
        lines += [f"Match originalhost {others}", *map(include, files)]
        yield _stored(lines, Path(directory))


def include(file: Path) -> str:
    return f'Include "{file}"'


def _users_directory() -> Path:
    """ssh goes by the password database, not by $HOME."""
    with suppress(KeyError):
        return Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh")
    return Path(os.devnull)


def _includes_start(file: Path) -> Path:
    return _SYSTEM.parent if file == _SYSTEM else _users_directory()


def _lines(file: Path, start: Path, depth: int) -> Iterator[tuple[str, str, list[Path]]]:
    """Each with its keyword and the files that it includes."""
    try:
        text = os.fsdecode(file.read_bytes())
    except OSError:
        return
    for line in text.split("\n"):
        found = _LINE.match(line)
        assert found is not None
        keyword, patterns = found[1].lower(), []
        if keyword == "include" and depth < _DEEPEST_INCLUDE:
            with suppress(ValueError):  # the line stays, for ssh to complain of
                patterns = shlex.split(found[2], comments=True)
        paths = (str(start / os.path.expandvars(os.path.expanduser(it))) for it in patterns)
        yield line, keyword, [Path(it) for path in paths for it in sorted(glob.glob(path))]


def _names_key(file: Path, start: Path, depth: int) -> bool:
    return any(
        keyword == "identityfile" or any(_names_key(it, start, depth + 1) for it in included)
        for _, keyword, included in _lines(file, start, depth)
    )


def _copied(file: Path, start: Path, directory: Path, depth: int) -> Path:
    """A file for each, because a `Host` block ends with its file."""
    lines = []
    for line, keyword, included in _lines(file, start, depth):
        if included:
            lines += [include(_copied(it, start, directory, depth + 1)) for it in included]
        elif keyword != "identityfile":
            lines.append(line)
    return _stored(lines, directory)


def _stored(lines: list[str], directory: Path) -> Path:
    descriptor, name = tempfile.mkstemp(dir=directory)
    with open(descriptor, "wb") as file:
        file.write(os.fsencode("\n".join(lines) + "\n"))
    return Path(name)
