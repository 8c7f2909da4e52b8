"""From pending writes to commits: plan them against a tip, then import them all at once."""
