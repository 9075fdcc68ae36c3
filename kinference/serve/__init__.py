"""The HTTP service. Only `options` can be imported without the `serve` extra."""
