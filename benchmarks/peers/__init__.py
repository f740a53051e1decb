"""agents-kit beside its peers. Run `python -m benchmarks.peers --help`."""
