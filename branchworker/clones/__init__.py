"""Two-way sync of a user's own clone, on the same worker and conflict code as any branch.

`clone` reads its state, `routing` says where it syncs, `local_branch` ties its branch to the
journal, `recorder` commits closed windows, `exchange` trades commits with the `upstream_branch`,
and `worktree` brings the index and the files up to HEAD, through `delivery`, without ever losing a
byte that the user saved. `publisher` runs the last three.
"""
