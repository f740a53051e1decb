"""What each model takes, how refusals add to that, and the nearest request that it allows. No HTTP."""
