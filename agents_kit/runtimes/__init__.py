"""Runtimes: each turns a prompt into journal records."""
