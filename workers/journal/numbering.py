"""An edit's sequence number holds its branch's id, so a branch's rows are one range."""

_BITS = 40


def sequence_range(branch: int) -> tuple[int, int]:
    return branch << _BITS, ((branch + 1) << _BITS) - 1
