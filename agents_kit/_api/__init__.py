"""The handles, the builder, and opening and shutting down an agent."""
