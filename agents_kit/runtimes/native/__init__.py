"""What the runtimes over another program share. The journal is the truth, and a native thread follows it."""
