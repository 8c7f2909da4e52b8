"""The journal: the durable truth that workers restart from.

`database` owns the file and its one writer. The other modules are plain functions of a
connection, one module per subject, run through `Journal.write` or `Journal.read`.
"""
