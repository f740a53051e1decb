"""What the three kits share: one error tree, the base of all values, and threads and processes that end."""
