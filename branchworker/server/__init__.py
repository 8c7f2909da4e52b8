"""`branchworker serve`: the configuration, the tenants, and a thin HTTP layer over `Service`."""
