"""The interfaces of other libraries, on kinference."""

from kinference.compat.installing import install

__all__ = ["install"]
