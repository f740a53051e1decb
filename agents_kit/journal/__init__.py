"""A conversation's records, their fold into state, and the views derived from them. Pure: no I/O."""
