"""The environment that every Git command runs in."""

import os
from collections.abc import Iterable, Mapping

_NOT_INHERITED = (
    # Set when a Git hook or alias started this process; they aim Git at another repository.
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_CONFIG_PARAMETERS",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
    # These change what arguments mean, or the output that callers parse.
    "GIT_DIFF_OPTS",
    "GIT_EXTERNAL_DIFF",
    "GIT_GLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
    "GIT_LITERAL_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
    # These would write credentials into a trace.
    "GIT_CURL_VERBOSE",
    "GIT_TRACE2_CONFIG_PARAMS",
    "GIT_TRACE2_ENV_VARS",
    "GIT_TRACE_CURL",
    "GIT_TRACE_REDACT",
)

_ALWAYS = {
    # Nobody is there to answer. An empty GIT_ASKPASS also overrides core.askPass.
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GIT_EDITOR": "false",
    "GIT_SEQUENCE_EDITOR": "false",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "Never",
    "GCM_GUI_PROMPT": "0",
    # Failures are classified by their English messages.
    "LC_ALL": "C",
    # A status must not take index.lock from the user's own commands.
    "GIT_OPTIONAL_LOCKS": "0",
    # Otherwise glibc trims and regrows the heap for each object that Git compresses.
    "MALLOC_TOP_PAD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}

# Automatic upkeep detaches, and so would run outside the cap.
_ALWAYS_CONFIG = (("gc.auto", "0"), ("maintenance.auto", "false"))


def git_environment(
    config: Iterable[tuple[str, str]], overrides: Mapping[str, str]
) -> dict[str, str]:
    """This process's environment, made safe. Settings go here because anyone can read argv."""
    environment = dict(os.environ)
    for name in _NOT_INHERITED:
        environment.pop(name, None)
    environment.update(_ALWAYS)
    environment.update(overrides)
    inherited = environment.get("GIT_CONFIG_COUNT", "")
    count = int(inherited) if inherited.isdecimal() else 0
    for key, value in (*_ALWAYS_CONFIG, *config):
        environment[f"GIT_CONFIG_KEY_{count}"] = key
        environment[f"GIT_CONFIG_VALUE_{count}"] = value
        count += 1
    environment["GIT_CONFIG_COUNT"] = str(count)
    return environment
