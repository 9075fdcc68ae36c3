import json
import shutil

import pytest
from onnx import TensorProto, helper
from serve.servers import FIXTURES, TEXT, serving

ECHOED = ["BOOL", "UINT8", "INT64", "UINT64", "FLOAT16", "FLOAT", "DOUBLE", "BFLOAT16", "STRING"]


def saved(path, nodes, inputs, outputs, initializers=()):
    graph = helper.make_graph(nodes, "graph", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    path.write_bytes(helper.make_model(graph, opset_imports=opsets).SerializeToString())
    return path


def sentence_folder(folder, model):
    (folder / "1_Pooling").mkdir(parents=True)
    shutil.copy(model, folder / "model.onnx")
    shutil.copy(FIXTURES / "bert" / "tokenizer.json", folder)
    modules = [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize")]
    files = {
        "config.json": {"architectures": ["BertModel"]},
        "modules.json": [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules],
        "sentence_bert_config.json": {"max_seq_length": 24},
        "1_Pooling/config.json": {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def loop_model(path):
    """Adds the numbers up to `trips`. The output `same` needs a loop too, but one without a step."""
    trips, count, going, x, y, total, same = (
        helper.make_tensor_value_info(name, TensorProto.BOOL if name == "going" else TensorProto.INT64, [])
        for name in ("trips", "count", "going", "x", "y", "total", "same")
    )
    adding = helper.make_graph(
        [helper.make_node("Add", ["x", "count"], ["y"])], "a", [count, going, x], [going, y]
    )
    idle = helper.make_graph([], "idle", [count, going, x], [going, x])
    bodies = {"total": adding, "same": idle}
    loops = [helper.make_node("Loop", ["trips", "", "trips"], [name], body=body) for name, body in bodies.items()]
    return saved(path, loops, [trips], [total, same])


def loop_call(trips, output="total"):
    given = {"name": "trips", "datatype": "INT64", "shape": [], "data": [trips]}
    return "/v2/models/loop/infer", {"inputs": [given], "outputs": [{"name": output}]}


@pytest.fixture(scope="package")
def models(tmp_path_factory):
    folder, tensor, node = tmp_path_factory.mktemp("models"), helper.make_tensor_value_info, helper.make_node
    ins, outs = ([tensor(name + end, getattr(TensorProto, name), None) for name in ECHOED] for end in ("", " out"))
    table = helper.make_tensor("table", TensorProto.FLOAT, [3, 2], range(6))
    scores = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    return {
        "gpt2": TEXT / "gpt2",
        "org/llama": TEXT / "llama",
        "t5": TEXT / "t5",
        "bert": sentence_folder(folder / "bert", FIXTURES / "bert" / "model.onnx"),
        "echo": saved(folder / "echo.onnx", [node("Identity", [n], [f"{n} out"]) for n in ECHOED], ins, outs),
        "lookup": saved(
            folder / "lookup.onnx",
            [node("Gather", ["table", "ids"], ["rows"])],
            [tensor("ids", TensorProto.INT64, ["count"])],
            [tensor("rows", TensorProto.FLOAT, ["count", 2])],
            [table],
        ),
        "classes": saved(
            folder / "classes.onnx",
            [
                node("DictVectorizer", ["features"], ["x"], domain="ai.onnx.ml", int64_vocabulary=[4, 5]),
                node("ZipMap", ["x"], ["scores"], domain="ai.onnx.ml", classlabels_int64s=[7, 8]),
            ],
            [helper.make_value_info("features", scores)],
            [helper.make_value_info("scores", helper.make_sequence_type_proto(scores))],
        ),
    }


@pytest.fixture(scope="package")
def server(models):
    with serving(models, max_texts=64, max_beams=6, max_new_tokens=48, max_queue=24) as running:
        yield running


@pytest.fixture(scope="package")
def client(server):
    with server.openai() as opened:
        yield opened
