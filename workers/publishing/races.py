"""Whoever loses a race for a branch tries again at once, a few times, and then backs off."""

MOST_RACES = 3


class Races:
    def __init__(self) -> None:
        self.losses = 0

    def lose(self, error: Exception) -> None:
        """Return if another try is due, or else raise the error."""
        self.losses += 1
        if self.losses > MOST_RACES:
            raise error
