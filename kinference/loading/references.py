"""How a skeleton, a model without its large tensors, refers to them.

A reference is a tensor marked as external whose only entry is `KEY` with an index into the list of stored
tensors. Pickles hold skeletons, so changing this needs a new pickle format.
"""

from __future__ import annotations

from kinference.errors import ModelError
from kinference.graph import StoredTensor
from kinference.loading.schema import Message
from kinference.loading.tensors import EXTERNAL

KEY = "kinference.stored-tensor"


def refer(tensor: Message, stored: StoredTensor, tensors: list[StoredTensor]) -> None:
    """Add `stored` to `tensors`, and turn `tensor` into a reference to it."""
    tensor.ClearField("external_data")
    tensor.external_data.add(key=KEY, value=str(len(tensors)))
    tensor.data_location = EXTERNAL
    tensors.append(stored)


def referred_index(tensor: Message) -> int | None:
    if tensor.data_location == EXTERNAL:
        for entry in tensor.external_data[:]:
            if entry.key == KEY:
                return int(entry.value)
    return None


def refuse_forgeries(skeleton: bytes, reference_count: int) -> None:
    """Protobuf stores a string in one piece, so a reference that came with the file shows in a count."""
    if skeleton.count(KEY.encode()) != reference_count:
        raise ModelError(f"contains the reserved name {KEY!r}")
