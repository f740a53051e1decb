"""The coding tools: files, search and a shell, all confined to the workspace."""
