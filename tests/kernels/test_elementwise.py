"""The block interpreter. The bounds are those that csrc/vector_math.h states."""

import itertools

import numpy as np
import pytest
from kernels import oracles
from kernels.arrays import EPSILON, LENGTHS, any_layout, assert_same_bits, assert_within, before_guard, normal
from kernels.graphs import node, run

import kinference as ki
from kinference import kernels
from kinference.cpu.elementwise import BlockProgram
from kinference.ops.fused import BINARY_OPERATIONS, UNARY_OPERATIONS

# The relative error for x > -1 and below that. Other operations are correctly rounded.
BOUNDS = {
    "Exp": (3e-7, 3e-7),
    "Sigmoid": (4e-7, 4e-7),
    "Silu": (4e-7 + EPSILON, 4e-7 + EPSILON),  # states none: Sigmoid's, and one more rounding
    "Tanh": (4e-7, 4e-7),
    "Erf": (4e-7, 4e-7),
    "HardSwish": (3e-7, 3e-7),
    "Gelu": (1e-6, 1e-5),
    "GeluTanh": (1e-6, 3e-5),
}
EXACT = [name for name in (*UNARY_OPERATIONS, *BINARY_OPERATIONS) if name not in BOUNDS]

_EDGES = [0, 1e-45, 1e-39, 2.0**-126, 1e-20, 0.625, 1, 18, 87.4, 88.7, 88.8, 104, 65504, 65520, 1e20, 3.4e38]
SPECIAL = np.float32([*_EDGES, *np.negative(np.float32(_EDGES)), np.inf, -np.inf, np.nan])


def apply(name, *operands):
    return BlockProgram(((name, tuple(range(len(operands)))),), len(operands), 0)(*operands)


def check(name, *operands):
    exact, bound = oracles.operation(name, *operands), 0
    if name in BOUNDS:
        # The bounds hold for normal results; smaller ones may err as the smallest normal one does.
        # Silu is x times such a result.
        floor = 2.0**-126 * (np.abs(oracles.wide(operands[0])) + 1 if name == "Silu" else 1)
        bound = np.where(operands[0] > -1, *BOUNDS[name]) * np.maximum(np.abs(exact), floor)
    assert_within(apply(name, *operands), exact, bound, name)


def arity(name):
    return 1 if name in UNARY_OPERATIONS else 2


def any_floats(rng, count):
    x = rng.integers(2**32, size=count, dtype=np.uint32).view(np.float32)
    return x[np.isfinite(x)]


@pytest.mark.parametrize("name", UNARY_OPERATIONS)
def test_error_bound(rng, name):
    ranges = [rng.uniform(-limit, limit, 30000).astype(np.float32) for limit in (1.5, 15, 110)]
    check(name, np.concatenate([*ranges, any_floats(rng, 30000)]))


@pytest.mark.parametrize("name", ["Gelu", "GeluTanh"])
def test_rough_error_bound(rng, name):
    x = np.concatenate([rng.uniform(-8, 8, 30000).astype(np.float32), any_floats(rng, 30000), [np.float32("nan")]])
    assert_within(apply(f"Rough{name}", x), oracles.operation(name, x), 3e-6 * np.abs(x) + 2.0**-126, name)


@pytest.mark.parametrize("name", UNARY_OPERATIONS)
def test_special_values(name):
    check(name, SPECIAL)


@pytest.mark.parametrize("name", BINARY_OPERATIONS)
def test_every_pair_of_special_values(name):
    check(name, SPECIAL[:, None], SPECIAL)
    check(name, SPECIAL, SPECIAL[:, None])


@pytest.mark.parametrize("name", ["Neg", "Abs", "Sqrt", "Tanh", "Erf", "RoundToHalf"])
def test_the_sign_of_zero(name):
    zeros = np.float32([0.0, -0.0])
    assert_same_bits(apply(name, zeros), oracles.operation(name, zeros).astype(np.float32))


@pytest.mark.parametrize("name", [*UNARY_OPERATIONS, *BINARY_OPERATIONS])
def test_every_length(rng, name):
    for length in [*LENGTHS, 8193]:
        check(name, *(before_guard(normal(rng, length)) for _ in range(arity(name))))


@pytest.mark.parametrize("name", [*UNARY_OPERATIONS, *BINARY_OPERATIONS])
def test_nan_in_any_lane_stays_there(name):
    spots, ones = np.eye(37, dtype=bool), np.full((37, 37), -1 if name == "Leak" else 1, np.float32)
    for operands in itertools.permutations([np.where(spots, np.nan, ones), ones][: arity(name)]):
        np.testing.assert_array_equal(np.isnan(apply(name, *operands)), spots)


def test_rounding_to_half_at_every_tie():
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    check("RoundToHalf", np.concatenate([x, -x]))


def test_sigmoid_keeps_its_left_tail():
    assert run([node("Sigmoid", "x", "y")], {"x": np.float32([-18])}) == pytest.approx(1.523e-8, rel=1e-4, abs=0)


def test_operands_broadcast_from_any_layout(rng):
    for _ in range(300):
        shape = [*rng.choice([0, 1, 2, 3, 5, 5], rng.integers(4)), *rng.choice([1, 3, 17, 530], rng.integers(2))]
        shapes = [[size if rng.random() < 0.7 else 1 for size in shape[rng.integers(2) :]] for _ in range(2)]
        check("Sub", *(any_layout(rng, normal(rng, *each)) for each in shapes))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "shapes", [((2000, 1, 12), (2, 12)), ((3, 700, 1, 5), (3, 1, 7, 5)), ((1500, 3, 1), (1, 3, 17))], ids=str
)
def test_many_small_planes(rng, shapes, threads):
    x, y = (before_guard(normal(rng, *shape)) for shape in shapes)
    assert_same_bits(BlockProgram((("Sub", (0, 1)), ("Mul", (2, 1))), 2, threads)(x, y), (x - y) * y)


@np.errstate(all="ignore")
@pytest.mark.parametrize("shape", [(), (70,), (5, 1)])
@pytest.mark.parametrize("last", [(), (("Sub", (5, 3)),), (("Sub", (5, 4)),), (("Neg", (5,)),)])
def test_a_factor_and_a_shift_after_a_function_keep_their_bits(rng, shape, last):
    values = [normal(rng, 5, 70), normal(rng, *shape), normal(rng)]
    program = (("Tanh", (0,)), ("Mul", (1, 3)), ("Add", (4, 2)), *last)
    result = BlockProgram(program, 3, 0)(*values)
    for name, operands in program:
        values.append(apply(name, *(values[operand] for operand in operands)))
    assert_same_bits(result, values[-1])


def test_random_programs_keep_their_registers_apart(rng):
    for _ in range(150):
        shapes = [[(9, 70), (70,), (9, 1), ()][i] for i in [0, *rng.integers(4, size=rng.integers(10))]]
        inputs = [normal(rng, *shape) for shape in shapes]
        values, program = list(inputs), []
        for name in rng.choice(EXACT, rng.integers(1, 17)).tolist():
            operands = tuple(rng.integers(len(values), size=arity(name)).tolist())
            if name in ("Div", "Reciprocal"):  # these would expose the sign of a zero from Min, Max or Relu
                name = "Sub" if name == "Div" else "Neg"
            program.append((name, operands))
            values.append(oracles.operation(name, *(values[i] for i in operands)).astype(np.float32))
        result = BlockProgram(tuple(program), len(inputs), 0)(*inputs)
        np.testing.assert_array_equal(result, np.broadcast_to(values[-1], (9, 70)), str(program))


@pytest.mark.parametrize("approximate, name", [("none", "Gelu"), ("tanh", "GeluTanh")])
def test_gelu_chooses_its_formula(rng, approximate, name):
    x = normal(rng, 3, 50)
    assert_same_bits(kernels.gelu(x, approximate), apply(name, x))


def test_misfits_are_refused():
    with pytest.raises(ki.InputError, match="'erf'"):
        kernels.gelu([1.0], "erf")
    with pytest.raises(ValueError, match="broadcast"):
        apply("Add", np.ones(2, np.float32), np.ones(3, np.float32))
    with pytest.raises(TypeError, match="float64"):
        apply("Neg", np.ones(2))
    with pytest.raises(ValueError, match="Sin"):
        apply("Sin", np.ones(2, np.float32))
    with pytest.raises(ValueError, match="out of bounds"):
        BlockProgram((("Neg", (0,)),) * 100, 1, 0)
