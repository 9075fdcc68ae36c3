"""The CPU device: Python fronts, Cython loops and packed weights."""
