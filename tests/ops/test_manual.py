"""The table in docs/operators.md agrees with the registry. `python tests/ops/test_manual.py` rewrites it."""

from itertools import groupby
from pathlib import Path

import onnx
import pytest

from kinference.cpu.operators import _BINDERS
from kinference.cpu.shortcuts import SHORTCUTS
from kinference.execution.registry import _definitions
from kinference.graph import FUSED
from kinference.ops.fused import BINARY_OPERATIONS, UNARY_OPERATIONS
from kinference.optimize import activations, channel_norms, convolution, lowering, quantized, quantized_convolution
from kinference.optimize.inference import is_built_in

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
START, END = "<!-- table -->\n", "<!-- end of table -->\n"
TRAINING = "ai.onnx.preview.training"


def native():
    rules = [*activations.RULES, *channel_norms.RULES, *convolution.MAKING_RULES, *lowering.RULES]
    rules += [*quantized.RULES, *quantized_convolution.RULES]
    rewritten = {(rule.domain, rule.op) for rule in rules} - {("", "Cast")}  # only a part of patterns
    return {*_BINDERS, *SHORTCUTS, *rewritten, *(("", op) for op in (*UNARY_OPERATIONS, *BINARY_OPERATIONS))}


def schemas():
    versions = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain != TRAINING:
            versions.setdefault((schema.domain, schema.name), []).append(schema)
    return versions


def first_opsets():
    """For each operator that loads, the first opset that it does so in, and whether it runs as ONNX's body."""
    standard, found = schemas(), {("", "Constant"): (1, False)}
    for key, versions in standard.items():
        if bodies := [each for each in versions if each.has_function or each.has_context_dependent_function]:
            found[key] = min(each.since_version for each in bodies), True
    for key, definitions in _definitions.items():
        if key[0] != FUSED and (since := [each.since for each in definitions if is_built_in(each)]):
            introduced = min((each.since_version for each in standard.get(key, ())), default=1)
            found[key] = max(min(since), introduced), False
    return found


def table():
    fast, found = native(), first_opsets()
    entries = sorted(
        (domain, since if domain else max(since, 7), op, is_body)
        for (domain, op), (since, is_body) in found.items()
    )
    lines = ["| Domain | Opsets | Operators |", "|---|---|---|"]
    for (domain, since), row in groupby(entries, key=lambda entry: entry[:2]):
        names = [
            f"*{op}*" if is_body else f"**{op}**" if (domain, op) in fast else op for _, _, op, is_body in row
        ]
        lines.append(f"| `{domain or 'ai.onnx'}` | {since}+ | {', '.join(names)} |")
    if missing := sorted(op for _, op in schemas().keys() - found.keys()):
        lines += ["", f"Not supported: {', '.join(missing)}."]
    return "\n".join(lines) + "\n"


def rewritten():
    page = PAGE.read_text()
    return page[: page.index(START)] + START + table() + page[page.index(END) :]


def test_the_table_is_current():
    if f"onnx {onnx.__version__.rpartition('.')[0]}" not in PAGE.read_text():
        pytest.skip("the page describes another version of onnx")
    assert PAGE.read_text() == rewritten(), "run: python tests/ops/test_manual.py"


if __name__ == "__main__":
    PAGE.write_text(rewritten())
