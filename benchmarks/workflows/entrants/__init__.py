"""Each has `session(job)`, which yields a function that runs a new workflow of so many steps."""
