"""Folders for embedding and tagging, made of the tiny BERT exports. Also used by make_encoder_references.py."""

import json
import shutil
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parents[1] / "fixtures"
WIDTH, POSITIONS = 32, 64
LABELS = ["O", "B-MISC", "I-MISC", "B-PER", "I-PER", "B-ORG", "I-ORG", "B-LOC", "I-LOC"]
TEXTS = [
    "Hello, world!",
    "a",
    "",
    "  the cät sat on 2 mats\tand (it) is 42.5 ",
    "the dog and the cat " * 5 + "xyz",
]
LONG_TEXT = "it is a quick brown fox, and the lazy dog sat on the mat. " * 4


def dense(inputs, outputs, activation, bias=True):
    name = f"torch.nn.modules.{'linear' if activation == 'Identity' else 'activation'}.{activation}"
    return "Dense", {"in_features": inputs, "out_features": outputs, "bias": bias, "activation_function": name}


def pooling(**settings):
    return "Pooling", {"word_embedding_dimension": WIDTH, **settings}


NORMALIZE = "Normalize", None
PROMPTS = {"prompts": {"query": "a cat: ", "document": "the "}, "default_prompt_name": "query"}
EMBEDDERS = {  # name: the arguments of embedder_folder
    "mean": {
        "modules": [pooling(pooling_mode_mean_tokens=True), NORMALIZE],
        "transformer": {"max_seq_length": 24},
    },
    "cls": {"modules": [pooling(pooling_mode_cls_token=True, pooling_mode_mean_tokens=False)]},
    "flags": {"modules": [pooling(pooling_mode_mean_sqrt_len_tokens=True, pooling_mode_max_tokens=True)]},
    "list": {"modules": [pooling(pooling_mode=["lasttoken", "weightedmean"]), dense(64, 8, "Sigmoid")]},
    "dense": {"modules": [pooling(), dense(32, 12, "Tanh"), NORMALIZE, dense(12, 9, "Identity", False)]},
    "shortened": {"modules": [pooling(), dense(32, 16, "ReLU"), NORMALIZE], "model": {"truncate_dim": 10}},
    "prompt": {"modules": [pooling()], "model": PROMPTS},
    "prompt left out": {
        "modules": [
            pooling(pooling_mode=["mean", "weightedmean"], include_prompt=False),
            dense(64, 8, "Identity"),
        ],
        "model": PROMPTS,
    },
    "cut on the left": {"modules": [pooling()], "tokenizer": {"truncation_side": "left", "model_max_length": 12}},
}


def write_json(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(value))


def write_tensors(file, tensors, dtype="F32"):
    header, size = {"__metadata__": {"format": "pt"}}, 0
    for name, tensor in tensors.items():
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [size, size + tensor.nbytes]}
        size += tensor.nbytes
    head = json.dumps(header).encode()
    file.write_bytes(len(head).to_bytes(8, "little") + head + b"".join(map(np.ndarray.tobytes, tensors.values())))


def export_folder(folder, fixture, config=(), tokenizer=()):
    write_json(folder / "config.json", {"vocab_size": 160, "max_position_embeddings": POSITIONS, **dict(config)})
    specials = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **specials, **dict(tokenizer)}
    write_json(folder / "tokenizer_config.json", settings)
    shutil.copy(FIXTURES / fixture / "model.onnx", folder)
    shutil.copy(FIXTURES / "bert" / "tokenizer.json", folder)
    return folder


def tagger_folder(folder, labels=LABELS):
    return export_folder(folder, "bert-ner", {"id2label": dict(enumerate(labels))})


def embedder_folder(folder, modules, transformer=(), model=(), tokenizer=()):
    export_folder(folder, "bert", tokenizer=tokenizer)
    write_json(folder / "sentence_bert_config.json", {"do_lower_case": False, **dict(transformer)})
    write_json(folder / "config_sentence_transformers.json", {"__version__": {}, **dict(model)})
    listed = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (kind, config) in enumerate(modules, 1):
        path = f"{index}_{kind}"
        listed.append(
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        )
        if config:
            write_json(folder / path / "config.json", config)
        if kind == "Dense":
            shape = config["out_features"], config["in_features"]
            values = (np.sin(np.arange(shape[0] * shape[1]) ** 1.5) / 4).astype(np.float32)
            tensors = {"linear.weight": values.reshape(shape)}
            tensors |= {"linear.bias": values[-shape[0] :]} if config["bias"] else {}
            write_tensors(folder / path / "model.safetensors", tensors)
    write_json(folder / "modules.json", listed)
    return folder
