"""Publishing without a checkout: one bare mirror per remote, shared by all its branches."""
