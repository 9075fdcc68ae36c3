"""Text completion and translation on unmodified exports."""

from kinference.text.generator import Generator
from kinference.text.request import Result

__all__ = ["Generator", "Result"]
