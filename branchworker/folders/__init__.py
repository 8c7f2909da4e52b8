"""Folders as a source of edits. Events are only hints: `lstat` and content decide.

`observer` and `hints` say where to look, `survey` finds what differs there, `reading` turns files
into what Git would store, `scanner` submits the result, and `folder` runs it all on one thread.
"""
