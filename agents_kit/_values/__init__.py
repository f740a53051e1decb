"""The frozen values that the handles take and return, and that records are made of."""
