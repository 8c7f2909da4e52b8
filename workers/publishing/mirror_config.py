"""The settings that a mirror overrides. The user's others, as on how to reach a remote, apply."""

import os

_OUR_OWN = {
    "core.fsync": "none",  # the journal is the truth, and a damaged mirror is rebuilt
    "fastimport.unpackLimit": "0",  # unpacking costs another process
    "fetch.unpackLimit": "1",
    "core.compression": "1",
    # Each upload's own. An absolute path would apply to a local remote too, and send it nothing.
    "lfs.storage": "lfs",
}

# The user's values are meant for their clones. Git passes none of these on to a local remote.
_GITS_DEFAULTS = {
    "core.hooksPath": os.devnull,  # reference-transaction would run at each fetch
    "core.fsmonitor": "false",
    "core.ignoreCase": "false",  # or fast-import writes B.md over b.md
    "core.bigFileThreshold": "512m",  # a larger file counts as binary
    "diff.orderFile": os.devnull,  # `log` dies if it is absent, as a relative path is here
    "fetch.bundleURI": "",
    "transfer.bundleURI": "false",
    "fetch.fsckObjects": "false",  # nothing is checked out, and old history is often malformed
    "fetch.negotiationAlgorithm": "default",  # with `noop`, no lost push is found on the remote
    "fetch.pruneTags": "false",
    "fetch.writeCommitGraph": "false",
    "i18n.commitEncoding": "UTF-8",  # a signed commit would be mislabelled
    "i18n.logOutputEncoding": "UTF-8",
    "pack.indexVersion": "2",
    "pack.packSizeLimit": "0",
    "push.negotiate": "false",
    "push.pushOption": "",  # an empty value clears the list
    "push.useForceIfIncludes": "false",
}

MIRROR_CONFIG = _OUR_OWN | _GITS_DEFAULTS
