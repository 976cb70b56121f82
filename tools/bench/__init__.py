"""Benchmarks beside the peers. Each checks that the results agree before it times them."""
