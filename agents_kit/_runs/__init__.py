"""Runs in progress: admission, leases, tool calls, decisions and stopping. Every runtime shares these."""
