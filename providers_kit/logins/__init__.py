"""Logins with a subscription, in place of an API key."""
