"""Read-only accounts of what an agent did: SQL views and exports."""
