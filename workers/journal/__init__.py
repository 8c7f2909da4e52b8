"""The journal: the durable truth that workers restart from.

`queries` and `interface` name every operation. Each is a plain function of a connection,
in the module of its subject, and `sqlite/` runs them.
"""
