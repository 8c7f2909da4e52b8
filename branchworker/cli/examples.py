"""What each command's help ends with."""

_EXAMPLES = {
    "": """
        branchworker watch ~/notes                 keep a history on this machine
        branchworker watch ~/notes --remote URL    publish a plain folder, one way
        branchworker watch ~/my-clone              sync a Git clone, both ways
        branchworker status ~/notes                see what is out, and what is held
    """,
    "watch": """
        branchworker watch ~/notes
        branchworker watch ~/notes --remote git@example.com:me/notes.git
        branchworker watch ~/my-clone --window 1m --exclude '*.mp4'
    """,
    "sync": """
        branchworker sync ~/notes --remote git@example.com:me/notes.git --dry-run
        branchworker sync ~/my-clone -m 'Nightly backup: {summary}'
        branchworker sync ~/my-clone --allow config/test.pem
    """,
    "serve": """
        branchworker serve
        branchworker serve --config service.toml --check
    """,
    "status": """
        branchworker status ~/notes --fresh
        branchworker status --config service.toml --json
    """,
    "log": "branchworker log ~/notes -n 5",
    "diff": "branchworker diff ~/notes",
    "save": "branchworker save ~/notes -m 'Finish chapter 3'",
    "flush": """
        branchworker flush ~/notes
        branchworker flush ~/notes --confirm-deletions
    """,
    "refused": """
        branchworker refused ~/notes
        branchworker refused ~/notes --retry 1
    """,
    "conflicts": "branchworker conflicts ~/notes",
    "resolve": """
        branchworker resolve ~/notes/todo.md --mine
        branchworker resolve ~/notes/todo.conflict-1a2b3c4.md --theirs
    """,
    "pending": """
        branchworker pending ~/notes
        branchworker pending ~/notes --discard
    """,
    "suspend": "branchworker suspend ~/notes",
    "resume": "branchworker resume ~/notes",
    "doctor": "branchworker doctor ~/notes --remote git@example.com:me/notes.git",
    "migrate": """
        branchworker migrate --config service.toml
        branchworker migrate --state-dir state --database-env DATABASE_URL
    """,
}


def examples_of(command: str) -> str | None:
    """The empty name is the program's own. `\\b` keeps the lines from being wrapped."""
    lines = _EXAMPLES.get(command, "").strip().splitlines()
    return "\n".join(["\b", "Examples:", *(f"  {it.strip()}" for it in lines)]) if lines else None
