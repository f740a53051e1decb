"""The three handles. They hold no state of their own, so any number may be open on one thing."""
