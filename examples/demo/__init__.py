"""A shop's support agent with a scripted model, and a script that gives it a past. In `examples/`, run:

python -m demo ./demo-store
agents-kit inspect --store ./demo-store
"""
