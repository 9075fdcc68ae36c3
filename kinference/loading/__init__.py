"""Files, external data and the hub -> Graph."""

from kinference.graph.dtypes import dtype_of
from kinference.loading.data import load_data
from kinference.loading.locate import companion_file
from kinference.loading.model_file import ModelFile
from kinference.loading.reader import ModelSource, read_model

__all__ = ["ModelFile", "ModelSource", "companion_file", "dtype_of", "load_data", "read_model"]
