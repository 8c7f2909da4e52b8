"""Merging two sides' changes: with Git (`contents`, `renames`), then by format (`formats`)."""
