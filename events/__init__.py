"""The vocabulary: edits, authors, valid paths, outcomes and signals. Nothing here does I/O."""
