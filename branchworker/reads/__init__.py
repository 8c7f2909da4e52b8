"""One view of a target, its branch's tip with the accepted edits on top, and all that reads it."""
