"""One adapter for each wire format, and what they share."""
