"""Folders as a source of edits. Events are only hints: `lstat` and content decide.

`observer`, `watch` and `hints` say where to look, `survey` finds what differs there, `file_reader`
turns files into what Git would store, `holds` keeps back what must not travel and `guard` what was
deleted by accident, `scanner` and `sender` submit the result, and `folder` is the actor that runs
it all.
"""
