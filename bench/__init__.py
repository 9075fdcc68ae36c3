"""Benchmarks and checks on real models. Run them from the checkout: `python -m bench --help`."""
