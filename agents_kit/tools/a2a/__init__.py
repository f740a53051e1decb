"""Calling any agent that speaks A2A."""
