"""`branchworker serve`."""


def serve() -> None:
    """Publish for many tenants over HTTP."""
    raise NotImplementedError
