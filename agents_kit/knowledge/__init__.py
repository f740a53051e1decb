"""Knowledge: reading sources, publishing their passages, and searching them."""
