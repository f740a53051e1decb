"""Durable workflows beside DBOS and LangGraph. Run `python -m benchmarks.workflows --help`."""
