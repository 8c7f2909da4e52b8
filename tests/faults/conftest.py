from fixtures.services import commands, start  # noqa: F401
