"""branchworker against what its users would otherwise use, both measured in the same run."""
