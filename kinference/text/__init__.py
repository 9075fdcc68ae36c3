"""Text completion and translation on unmodified exports."""

from kinference.text.generator import Generator
from kinference.text.request import Result
from kinference.text.translator import Translator

__all__ = ["Generator", "Result", "Translator"]
