"""HTTP, stream framing, faults and retries: everything that is the same for all vendors."""
