"""Any bytes must load or give a KInferenceError, under atheris's guidance: `python -m fuzz.loader`."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import atheris
import onnx
from fuzz.harness import Case, Fuzzer, main
from fuzz.layers import valid_case
from fuzz.mutations import damage_model
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper, parser
from optimize.building import Builder
from optimize.growing import chance

with atheris.instrument_imports(include=["kinference"], exclude=["kinference.ops"]):
    import kinference as ki

FIXTURES = Path(__file__).parents[1] / "fixtures"
LONGEST = 150_000

# What the generated graphs lack: functions, containers, and tensors in their typed fields.
RARE_FORMS = """
<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
rare (float[N] x, seq(float[2]) s, optional(float[1]) o, map(int64, float[1]) m) => (float[N] y, string[2] t)
<int64[2] i = {1, 2}, string[2] words = {"a", "b"}, float16[1] h = {15360}, double[1] d = {1.0}, bool[1] b = {1}> {
    z = local.scaled <factor = 2.0> (x)
    y = MeanVarianceNormalization <axes = [0]> (z)
    t = Identity (words)
}
<domain: "local", opset_import: ["" : 21]>
scaled <factor> (x) => (y) {
    c = Constant <value_float: float = @factor> ()
    y = Mul (x, c)
}
"""


def seeds(seed):
    rare = parser.parse_model(RARE_FORMS)
    values, indices = helper.make_tensor("sparse", 1, [2], [1, 2]), helper.make_tensor("", 7, [2], [0, 5])
    rare.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    rare.graph.initializer.append(helper.make_tensor("nibbles", onnx.TensorProto.INT4, [3], [1, -2, 3]))
    rare.graph.initializer.append(numpy_helper.from_array(Builder().weight(40, 40), "large"))
    yield rare.SerializeToString()
    yield from (valid_case([seed, number]).model for number in range(40))
    yield from (path.read_bytes() for path in sorted(FIXTURES.rglob("*.onnx")))


def mutate(data, longest, seed):
    g = Builder(seed)
    if chance(g, 0.6):
        with suppress(DecodeError):
            model = onnx.load_from_string(data)
            damage_model(g, model, anywhere=0.85)
            return model.SerializeToString()[:longest]
    return atheris.Mutate(data, longest)


def check(case):
    with suppress(ki.KInferenceError):
        ki.load_data(case.model)
    try:
        ki.load(case.model, device="numpy" if len(case.model) % 2 else "cpu", threads=1)
    except ki.KInferenceError:
        return "refused"
    return "loaded"


class GuidedFuzzer(Fuzzer):
    def drive(self, attempt, options, first):
        corpus = options.faults / "corpus"
        corpus.mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(self.generate(options.seed)):
            if len(data) <= LONGEST:
                (corpus / f"seed{number}").write_bytes(data)
        os.dup2(os.open(options.faults / "libfuzzer.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
        # The harness has the caps. To libFuzzer a seed of 0 means a random one.
        flags = [f"-seed={options.seed + first + 1}", f"-max_len={LONGEST}", "-timeout=0", "-rss_limit_mb=0"]
        flags += [f"-artifact_prefix={options.faults}/", "-entropic_scale_per_exec_time=1"]
        atheris.Setup(["loader", *flags, str(corpus)], lambda data: attempt(Case(data, {})), custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main(GuidedFuzzer(check, seeds), __doc__))
