"""HTML for notebooks. Nothing here is imported until something is shown or IPython is running."""
