"""hodojax beside its peers, on the same work at the same accuracy. Run `python -m benchmarks`."""
