"""Where a job's program and data come from."""
