"""Declaring a tool, and invoking it. Nothing here knows of runs or stores."""
