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
    "GPG_TTY": os.devnull,
    # Failures are classified by their English messages.
    "LC_ALL": "C",
    # A status must not take index.lock from the user's own commands.
    "GIT_OPTIONAL_LOCKS": "0",
    # Otherwise glibc trims and regrows the heap for each object that Git compresses.
    "MALLOC_TOP_PAD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}

_QUIET_GPG = ("gpg.openpgp.program", os.path.join(os.path.dirname(__file__), "quiet-gpg"))

# After a 401, even a passing one, Git tells every helper to erase the credential. This one takes
# their place, and passes on all but that to a Git that sees only the settings before it. The
# outer Git says for itself that nobody had a credential.
_KEEPING_HELPER = """!f() {{
export GIT_CONFIG_COUNT={count}
case $1 in
get) {{ git credential fill 2>&1 >&3 | grep -v 'terminal prompts disabled$' >&2; }} 3>&1 ;;
store) git credential approve ;;
esac
}}; f"""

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
    settings = [*_ALWAYS_CONFIG, *config, _QUIET_GPG]
    settings += [
        ("credential.helper", ""),
        ("credential.helper", _KEEPING_HELPER.format(count=count + len(settings))),
        ("credential.useHttpPath", "true"),  # the inner Git needs it to choose the helpers
    ]
    for key, value in settings:
        environment[f"GIT_CONFIG_KEY_{count}"] = key
        environment[f"GIT_CONFIG_VALUE_{count}"] = value
        count += 1
    environment["GIT_CONFIG_COUNT"] = str(count)
    return environment
