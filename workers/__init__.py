"""The branch actor, its rules, the journal, building commits and publishing them."""
