"""Reads the product's source, to hold it to four rules.

Only the runner starts a process, pygit2 only reads, imports go one way, and the journal is reached
through its named operations. This catches mistakes, not code that sets out to hide.
"""

import ast
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RUNNER = "admission/process.py"
SYSTEM = "branchworker/system/"

MAY_IMPORT = {
    "system": {"system"},
    "events": {"events"},
    "admission": {"admission", "events", "system"},
    "workers": {"workers", "admission", "events", "system"},
    "branchworker": {"branchworker", "workers", "admission", "events", "system"},
}
NEVER_IMPORTED = {"admission", "events", "workers", "benchmarks", "fixtures", "tests"}

JOURNALS_INSIDES = r"sqlite3.*|branchworker\.workers\.journal\.\w+"  # a whole module of it

STARTS_A_PROCESS = """
    subprocess subprocess.* _posixsubprocess* multiprocessing multiprocessing.* pty pty.*
    os.system os.popen os.exec* os.spawn* os.posix_spawn* os.fork os.forkpty os.startfile
    posix posix.* asyncio.subprocess* asyncio.create_subprocess_* *.subprocess_exec
    *.subprocess_shell concurrent.futures.process* concurrent.futures.ProcessPoolExecutor
    anyio.run_process anyio.open_process anyio.to_process* psutil.Popen webbrowser* typer.launch
    typer.edit git git.* sh sh.* pexpect* branchworker.admission.process*
"""

# All that may be taken from the pygit2 module itself.
PYGIT2_READS = """
    Blob BlobIO Commit Config Diff* GitError IndexEntry InvalidSpecError MergeFileResult Object Oid
    Patch Reference Repository Signature Tag Tree Walker *Error GIT_* LIBGIT2_* __version__ enums
    discover_repository hash hashfile reference_is_valid_name Index Odb option
"""
# Flagged wherever they appear, as nothing else is called this.
PYGIT2_ONLY_WRITES = """
    TreeBuilder create_blob* create_commit_with_signature create_reference* merge_trees
    merge_commits checkout_tree checkout_head checkout_index amend_commit revert_commit
"""
# Flagged on a value that came from pygit2, as files and sets have such methods too.
PYGIT2_WRITES = """
    create* write* add add_* set_* delete* remove* rename* checkout* stash* merge push fetch prune
    reset apply cherrypick revert compress* pack state_cleanup init update
"""


def matches(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


class Module:
    """One source file, with its imported names and their aliases resolved."""

    def __init__(self, path: str, source: str) -> None:
        self.path = path
        self.layer = "system" if path.startswith(SYSTEM) else path.partition("/")[0]
        self.nodes = list(ast.walk(ast.parse(source)))
        self.imports: list[tuple[int, str]] = []
        self.aliases: dict[str, str] = {}
        for node in self.nodes:
            self._note_import(node)
        for target, value in self.bindings():
            if isinstance(target, ast.Name) and (name := self.resolve(value)):
                self.aliases.setdefault(target.id, name)

    def _note_import(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                self.aliases[alias.asname or top] = alias.name if alias.asname else top
                self.imports.append((node.lineno, alias.name))
        elif isinstance(node, ast.ImportFrom):
            parts = ["branchworker", *self.path.removeprefix("branchworker/").split("/")]
            origin = [*parts[: -node.level], *filter(None, [node.module])]
            for alias in node.names:
                name = ".".join([*origin, alias.name])
                self.aliases[alias.asname or alias.name] = name
                self.imports.append((node.lineno, name))
        elif isinstance(node, ast.Call) and (name := _imported_by_call(node)):
            self.imports.append((node.lineno, name))

    def bindings(self) -> Iterator[tuple[ast.expr, ast.expr]]:
        """Each target, with an expression that gives its value or its type."""
        for node in self.nodes:
            match node:
                case ast.Assign(targets, value):
                    yield from ((target, value) for target in targets)
                case ast.AnnAssign(target, annotation, value):
                    yield from ((target, it) for it in (annotation, value) if it)
                case ast.NamedExpr(target, value) | ast.For(target, value):
                    yield target, value
                case ast.withitem(value, ast.expr() as target):
                    yield target, value

    def resolve(self, node: ast.AST) -> str | None:
        """The dotted name of an expression that starts at an import."""
        match node:
            case ast.Name(name):
                return self.aliases.get(name)
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr"), [owner, ast.Constant(str(name)), *_]
            ):
                return (base := self.resolve(owner)) and f"{base}.{name}"
            case ast.Call():
                return _imported_by_call(node)
        return None

    def names_used(self) -> Iterator[tuple[int, str]]:
        yield from self.imports
        for node in self.nodes:
            if isinstance(node, ast.Attribute | ast.Call) and (name := self.resolve(node)):
                yield node.lineno, name
            elif isinstance(node, ast.Attribute):
                yield node.lineno, f"?.{node.attr}"

    def is_pygit2_type(self, annotation: ast.expr | None) -> bool:
        """`Repository`, `Repository | None` or `Iterator[Repository]`, but not `set[Oid]`."""
        match annotation:
            case ast.BinOp(left, _, right):
                return self.is_pygit2_type(left) or self.is_pygit2_type(right)
            case ast.Subscript(ast.Name("Iterator"), inner):
                return self.is_pygit2_type(inner)
            case ast.Name() | ast.Attribute():
                return (self.resolve(annotation) or "").startswith("pygit2")
        return False

    def pygit2_factories(self) -> set[str]:
        functions = (node for node in self.nodes if isinstance(node, ast.FunctionDef))
        return {node.name for node in functions if self.is_pygit2_type(node.returns)}


def _imported_by_call(call: ast.Call) -> str | None:
    match call:
        case ast.Call(
            ast.Name("__import__" | "import_module") | ast.Attribute(_, "import_module"),
            [ast.Constant(str(name)), *_],
        ):
            return name
    return None


def process_starts(module: Module) -> Iterator[tuple[int, str]]:
    if module.path == RUNNER:
        return
    for line, name in module.names_used():
        own_runner = module.layer == "admission" and name.startswith("branchworker.")
        if name in ("os.*", "asyncio.*") or (matches(name, STARTS_A_PROCESS) and not own_runner):
            yield line, f"{name} starts a process outside the runner"


def pygit2_writes(module: Module, factories: set[str]) -> Iterator[tuple[int, str]]:
    parameters = (node for node in module.nodes if isinstance(node, ast.arg))
    held = {node.arg for node in parameters if module.is_pygit2_type(node.annotation)}

    def from_pygit2(node: ast.expr) -> bool:
        if ast.unparse(node) in held or module.is_pygit2_type(node):
            return True
        match node:
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)) if name in factories:
                return True
            case ast.Call(ast.Name("closing"), [inner]):
                return from_pygit2(inner)
            case ast.Attribute(inner) | ast.Subscript(inner) | ast.Call(inner):
                return from_pygit2(inner)
        return False

    bindings = [(ast.unparse(target), value) for target, value in module.bindings()]
    while found := {name for name, value in bindings if name not in held and from_pygit2(value)}:
        held |= found

    for line, name in module.names_used():
        if name.startswith("pygit2.") and not matches(name.split(".")[1], PYGIT2_READS):
            yield line, f"{name} is not a known way to read with pygit2"
    for node in module.nodes:
        match node:
            case ast.Attribute(owner, name) if matches(name, PYGIT2_ONLY_WRITES) or (
                matches(name, PYGIT2_WRITES)
                and from_pygit2(owner)
                and module.resolve(node) != "pygit2.Patch.create_from"  # compares two byte strings
            ):
                yield node.lineno, f"{name} writes with pygit2"
            case ast.Subscript(owner, _, ast.Store() | ast.Del()) if from_pygit2(owner):
                yield node.lineno, f"assigning to {ast.unparse(owner)} writes with pygit2"


def wrong_way_imports(module: Module) -> Iterator[tuple[int, str]]:
    for line, name in module.imports:
        top, second, *_ = [*name.split("."), ""]
        layer = second if second in MAY_IMPORT else top
        if top in NEVER_IMPORTED or (
            top == "branchworker" and layer not in MAY_IMPORT[module.layer]
        ):
            yield line, f"{module.layer} may not import {name}"


def ways_around_the_journal(module: Module) -> Iterator[tuple[int, str]]:
    if module.path.startswith("workers/journal/"):
        return
    lines = [line for line, name in module.imports if re.fullmatch(JOURNALS_INSIDES, name)]
    lines += [
        node.lineno
        for node in module.nodes
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and ast.unparse(node.value).endswith(("journal", "snapshot"))
    ]
    for line in lines:
        yield line, "goes around the journal's operations"


def violations(sources: dict[str, str]) -> list[str]:
    modules = [Module(path, source) for path, source in sources.items()]
    factories = {name for module in modules for name in module.pygit2_factories()}
    return [
        f"{module.path}:{line}: {complaint}"
        for module in modules
        for line, complaint in sorted(
            {
                *process_starts(module),
                *pygit2_writes(module, factories),
                *wrong_way_imports(module),
                *ways_around_the_journal(module),
            }
        )
    ]


def test_the_product_keeps_the_rules():
    files = [file for layer in MAY_IMPORT for file in (ROOT / layer).rglob("*.py")]
    sources = {file.resolve().relative_to(ROOT).as_posix(): file.read_text() for file in files}
    assert RUNNER in sources
    assert violations(sources) == []


@pytest.mark.parametrize(
    "source",
    [
        "from sqlite3 import Connection",
        "from branchworker.workers.journal import catalog",
        "def peek(journal):\n    journal._reading()",
    ],
)
def test_a_planted_way_around_the_journals_operations_is_caught(source):
    assert "the journal's operations" in violations({"workers/planted.py": source})[0]
    assert violations({"workers/journal/planted.py": source}) == []


@pytest.mark.parametrize(
    "source",
    [
        "import subprocess",
        "def late():\n    from subprocess import run as go",
        "import os as system\nsystem.popen('git')",
        "from os import posix_spawnp as start",
        "from os import *",
        "import os.path\nalias = os\nalias.execvp('git', [])",
        "import os\ngetattr(os, 'system')('git')",
        "__import__('os').system('git')",
        "import importlib\nimportlib.import_module('subprocess')",
        "import asyncio\nasyncio.create_subprocess_exec('git')",
        "def start(loop):\n    loop.subprocess_exec(None, 'git')",
        "from concurrent import futures\nfutures.ProcessPoolExecutor()",
        "from branchworker.admission.process import run_process",
    ],
)
def test_a_planted_process_start_is_caught(source):
    assert "starts a process" in violations({"workers/planted.py": source})[0]


@pytest.mark.parametrize(
    "source",
    [
        "import pygit2\npygit2.init_repository('a')",
        "from pygit2 import clone_repository as copy",
        "def build(repository):\n    repository.TreeBuilder()",
        "import pygit2 as g\nrepo = g.Repository('a')\nindex = repo.index\nindex.write()",
        "from pygit2 import Repository\ndef f(r: Repository | None):\n    r.remotes['o'].push([])",
        "import pygit2\ndef f(self):\n    self.r = pygit2.Repository('a')\n    self.r.reset(1, 2)",
        "import pygit2\npygit2.Repository('a').config['user.name'] = 'x'",
        "from .reading import opened\nwith opened() as repo:\n    repo.references.create('a', 1)",
    ],
)
def test_a_planted_pygit2_write_is_caught(source):
    reading = "import pygit2\ndef opened() -> Iterator[pygit2.Repository]: ..."
    found = violations({"workers/planted.py": source, "workers/reading.py": reading})
    assert "with pygit2" in found[0]


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("events/planted.py", "from branchworker.admission import redact"),
        ("admission/planted.py", "from branchworker import workers"),
        ("workers/planted.py", "from branchworker import Service"),
        ("workers/journal/planted.py", "from ...cli import main"),
        ("branchworker/planted.py", "import fixtures.git"),
        ("branchworker/planted.py", "import events"),
    ],
)
def test_a_planted_import_is_caught(path, source):
    assert "may not import" in violations({path: source})[0]


def test_ordinary_code_raises_no_alarm():
    source = """
import os, pygit2
from ..events import errors
def copy(repository: pygit2.Repository, file, seen: set[pygit2.Oid], actor):
    blob = repository[repository.head.target].tree["a"]
    seen.add(blob.id)
    file.write(blob.data)
    actor.push(os.path.join("a", "b"))
"""
    assert violations({"workers/ordinary.py": source}) == []
