"""`status`, `log` and `diff`. They read the journal, so they work with no service running."""
