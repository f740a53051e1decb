"""The SQL tool: DuckDB over the data files of a workspace."""
