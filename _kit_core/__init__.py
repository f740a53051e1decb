"""What the three kits share: one error tree, the base of all values, and threads that cannot block exit."""
