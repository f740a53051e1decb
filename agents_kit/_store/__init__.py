"""How agents, workspaces and journals are laid out on the store primitive."""
