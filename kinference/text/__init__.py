"""Text completion, translation, embedding and tagging on unmodified exports."""

from kinference.text.embedder import Embedder
from kinference.text.generator import Generator
from kinference.text.request import Result
from kinference.text.tagger import Tag, Tagger
from kinference.text.translator import Translator

__all__ = ["Embedder", "Generator", "Result", "Tag", "Tagger", "Translator"]
