"""Load tests of `kinference serve` on loopback."""
