"""Random valid graphs as chains of layers. A layer takes a tensor and its shape, and gives the same."""

import math

import numpy as np
from fuzz.harness import Case
from onnx import helper
from optimize.building import Builder, element_type, listed
from optimize.growing import attention_graph, broadcastable, chance, float_graph, floats, movement_graph, pick

# On both sides of a vector, a tile and a block.
WIDTHS = [1, 2, 3, 4, 7, 8, 15, 16, 17, 24, 31, 32, 33, 47, 48, 49, 64, 65, 96, 130]
LONG = [257, 511, 512, 513, 1030]
MOST_ELEMENTS = 100_000


def between(g, low, high):
    return int(g.random.integers(low, high + 1))


def width(g):
    return pick(g, LONG if chance(g, 0.08) else WIDTHS)


def rows(g):
    return 0 if chance(g, 0.04) else pick(g, [1, 1, 2, 3, 5, 9, 17])


def held(g, array):
    """Mostly a constant, which is packed; otherwise an input."""
    return g.constant(array) if chance(g, 0.8) else g.fed(array)


def weights(g, depth, *shape):
    w = g.weight(*shape) / np.float32(math.sqrt(max(depth, 1)))
    return held(g, (w.view(np.uint32) & 0xFFFF0000).view(np.float32) if chance(g, 0.2) else w)


def maybe(g, *shape):
    return held(g, g.weight(*shape)) if chance(g) else None


def start(g, shape, data=None):
    data = g.weight(*shape) * 2 if data is None else data
    return g.fed(data, [f"d{len(g.inputs)}_{i}" if chance(g, 0.3) else dim for i, dim in enumerate(shape)])


def elementwise(g, x, shape):
    if chance(g, 0.4):
        return g.node(pick(g, ["Relu", "HardSwish", "LeakyRelu", "Elu", "Softplus", "HardSigmoid"]), x), shape
    return floats(g, [x], shape, between(g, 1, 3), depth=int(chance(g, 0.2)))[-1] + x, shape


def product(g, x, shape):
    *batch, depth = shape
    columns = width(g)
    if len(shape) == 2 and chance(g):
        flip = chance(g)
        w = weights(g, depth, *((columns, depth) if flip else (depth, columns)))
        bias = maybe(g, *pick(g, [[], [columns], [1, columns], [shape[0], 1], [shape[0], columns]]))
        return x.Gemm(w, bias, transB=int(flip), alpha=pick(g, [1.0, 0.5]), beta=pick(g, [1.0, -2.0])), [
            *batch,
            columns,
        ]
    stack = [pick(g, [1, dim]) for dim in batch[:-1]] if chance(g, 0.3) else []
    y = x @ weights(g, depth, *stack, depth, columns)
    return y + g.weight(columns) if chance(g) else y, [*batch, columns]


def norm(g, x, shape):
    axis = pick(g, [-1, -1, between(g, 0, len(shape) - 1)])
    kind, scale = between(g, 0, 4), held(g, g.weight(*shape[axis:]))
    if kind == 0:
        return x.LayerNormalization(scale, maybe(g, *shape[axis:]), axis=axis, epsilon=0.1), shape
    if kind == 1:
        return x.RMSNormalization(scale, axis=axis, epsilon=0.1), shape
    if kind == 2:
        centered = x - x.ReduceMean([axis])
        return centered / (centered.Pow(2.0).ReduceMean([axis]) + 0.1).Sqrt() * scale, shape
    return g.node(pick(g, ["Softmax", "LogSoftmax"]), x, axis=axis), shape


def reduction(g, x, shape):
    axes = g.random.permutation(len(shape))[: between(g, 1, len(shape))].tolist()
    if 0 in shape:
        op = pick(g, ["Sum", "L1", "L2"])
    else:
        op = pick(g, ["Mean", "Max", "Min", "L1", "L2", "LogSumExp", "SumSquare"])
    y = g.node(f"Reduce{op}", x, axes)
    return y / (y.Abs() + 1.0), [1 if i in axes else dim for i, dim in enumerate(shape)]


def movement(g, x, shape):
    kind, axis, shape = between(g, 0, 6), between(g, 0, len(shape) - 1), list(shape)
    size = shape[axis]
    if kind < 2:
        order = g.random.permutation(len(shape)).tolist()
        return x.Transpose(perm=order), [shape[i] for i in order]
    if kind == 2:
        step = pick(g, [1, 2, 3, -1, -2])
        first = between(g, 0, size // 2)
        first, last = (first, size) if step > 0 else (size - 1 - first // 2, -(2**62))
        shape[axis] = len(range(size)[first:last:step])
        return x.Slice([first], [last], [axis], [step]), shape
    if kind == 3:
        shape[axis] = between(g, 1, 5)
        y = x.Concat(held(g, g.weight(*shape)), x.Neg(), axis=axis)
        shape[axis] += 2 * size
        return y, shape
    if kind == 4 and size:
        shape[axis] = width(g)
        return x.Gather(held(g, g.random.integers(-size, size, shape[axis])), axis=axis), shape
    if kind == 5 and size > 1:
        shape[axis] = between(g, 1, size - 1)
        return x.Split([size - shape[axis], shape[axis]], axis=axis, outputs=2)[1], shape
    mode = pick(g, ["constant", "edge", "reflect", "wrap"]) if size > 2 and 0 not in shape else "constant"
    pads = [between(g, 0, 2), between(g, 0, 2)]
    shape[axis] += sum(pads)
    return x.Pad(pads, None, [axis], mode=mode), shape


def window(g, sizes, dilated=True):
    """Attributes of a window that fits, and the sizes of the result."""
    if chance(g, 0.3):
        side = pick(g, [1, 3, 3])
        return {"kernel_shape": [side] * len(sizes), "pads": [side // 2] * 2 * len(sizes)}, sizes
    kernel = [between(g, 1, min(size, 5)) for size in sizes]
    if chance(g, 0.2):
        strides, mode = [between(g, 1, min(k, 3)) for k in kernel], pick(g, ["SAME_UPPER", "SAME_LOWER"])
        result = [-(-size // stride) for size, stride in zip(sizes, strides)]
        return {"kernel_shape": kernel, "strides": strides, "auto_pad": mode}, result
    dilations = [pick(g, [1, 1, 2]) if dilated and 2 * k - 1 <= size else 1 for k, size in zip(kernel, sizes)]
    strides = [pick(g, [1, 1, 2, 3]) for _ in sizes]
    pads = [between(g, 0, k - 1) for k in kernel * 2]
    result = [
        (size + pads[i] + pads[i + len(sizes)] - (kernel[i] - 1) * dilations[i] - 1) // strides[i] + 1
        for i, size in enumerate(sizes)
    ]
    return {"kernel_shape": kernel, "dilations": dilations, "strides": strides, "pads": pads}, result


def grouping(g, channels):
    """The groups, and the channels of the result."""
    groups = pick(g, [1, 1, *(channels // each for each in (1, 2, 4, 8) if channels % each == 0)])
    return groups, pick(g, WIDTHS) if groups == 1 else groups * pick(g, [1, 3, channels // groups])


def convolution(g, x, shape):
    batch, channels, *sizes = shape
    attributes, result = window(g, sizes)
    (groups, filters), kernel = grouping(g, channels), attributes["kernel_shape"]
    depth = channels // groups * math.prod(kernel)
    if chance(g, 0.25):
        strides = [pick(g, [1, 2, 3]) for _ in sizes]
        extra, pads = [between(g, 0, s - 1) for s in strides], [between(g, 0, (k - 1) // 2) for k in kernel]
        w = weights(g, depth, channels, filters // groups, *kernel)
        y = x.ConvTranspose(
            w, maybe(g, filters), group=groups, strides=strides, output_padding=extra, pads=pads * 2
        )
        result = [(n - 1) * s + k + e - 2 * p for n, s, k, e, p in zip(sizes, strides, kernel, extra, pads)]
    else:
        w = weights(g, depth, filters, channels // groups, *kernel)
        y = x.Conv(w, maybe(g, filters), group=groups, **attributes)
    if chance(g, 0.3):
        y = y.BatchNormalization(*g.weight(3, filters), g.weight(filters) + 2)
    shape = [batch, filters, *result]
    y = y + start(g, shape) if chance(g, 0.3) else y
    return y.Relu() if chance(g) else y, shape


def pooling(g, x, shape):
    if chance(g, 0.2):
        return g.node(pick(g, ["GlobalAveragePool", "GlobalMaxPool"]), x), shape[:2] + [1] * len(shape[2:])
    attributes, sizes = window(g, shape[2:], dilated=False)
    if chance(g):
        return x.MaxPool(**attributes), shape[:2] + sizes
    return x.AveragePool(count_include_pad=between(g, 0, 1), **attributes), shape[:2] + sizes


def channel_norm(g, x, shape):
    channels = shape[1]
    if chance(g):
        return x.InstanceNormalization(*g.weight(2, channels), epsilon=0.1), shape
    groups = pick(g, [each for each in (1, 2, 3, 4, channels) if channels % each == 0])
    return x.GroupNormalization(*g.weight(2, channels), num_groups=groups, epsilon=0.1), shape


def resizing(g, x, shape):
    mode = pick(g, ["nearest", "linear", "cubic"] if len(shape) == 4 else ["nearest", "linear"])
    # Nearest neighbours jump, so their coordinates are kept exact in float32.
    frames = ["half_pixel", "asymmetric"] + ["align_corners"] * (mode != "nearest")
    scales = [
        pick(g, [1, 2, 4] if mode == "nearest" else [1, 2, 3]) if n % 2 or chance(g) else 0.5 for n in shape[2:]
    ]
    result = shape[:2] + [int(n * scale) for n, scale in zip(shape[2:], scales)]
    target = [np.float32([1, 1, *scales])] if chance(g) or 0 in shape else [None, result]
    rounding = pick(g, ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
    return x.Resize(
        None, *target, mode=mode, coordinate_transformation_mode=pick(g, frames), nearest_mode=rounding
    ), result


ROW_LAYERS = [elementwise, product, product, norm, reduction, movement, movement]
IMAGE_LAYERS = [convolution, convolution, convolution, pooling, channel_norm, resizing, elementwise, movement]


def chain(g, shape, layers):
    values = [start(g, shape)]
    for _ in range(between(g, 1, 5)):
        y, shape = pick(g, layers)(g, values[-1], shape)
        values.append(y)
        if math.prod(shape) > MOST_ELEMENTS or max(shape) > 2000:
            break
    return list(dict.fromkeys([values[-1], pick(g, values[1:])]))


def row_graph(g):
    return chain(g, [rows(g) for _ in range(between(g, 1, 2))] + [width(g)], ROW_LAYERS)


def image_shape(g):
    rank = pick(g, [1, 2, 2, 2, 2, 3])
    return [min(rows(g), 2), pick(g, WIDTHS)] + [between(g, 1, [70, 18, 5][rank - 1]) for _ in range(rank)]


def image_graph(g):
    shape = image_shape(g)
    # Moving an empty batch would make an image without pixels, which no window fits.
    return chain(g, shape, IMAGE_LAYERS if shape[0] else IMAGE_LAYERS[:-1])


def integers(g, dtype, *shape):
    return g.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def quantized_graph(g):
    """One layer on bytes. onnxruntime saturates some products of bytes, so the weights have 7 bits."""
    left, right = pick(g, [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])
    if convolving := chance(g):
        shape = image_shape(g)
        attributes, sizes = window(g, shape[2:])
        attributes["group"], columns = grouping(g, shape[1])
        w = integers(g, right, columns, shape[1] // attributes["group"], *attributes["kernel_shape"]) // 2
    else:
        shape, columns, attributes = [rows(g), rows(g), width(g)][between(g, 0, 1) :], width(g), {}
        w = integers(g, right, shape[-1], columns) // 2
    x, x_scale, x_zero = start(g, shape, integers(g, left, *shape)), np.float32(1 / 64), integers(g, left)
    by_column = [columns] * chance(g)
    w_scale = np.asarray((g.weight(*by_column) + 2) / np.float32(100 * math.sqrt(w.size / columns)))
    w_zero = np.full(by_column, 64 if right == np.uint8 else 0, right)
    g.step, y_zero, kind = 0.05, integers(g, left), between(g, 0, 2)
    if kind == 0:
        g.step = 0.0
        return g.node("ConvInteger" if convolving else "MatMulInteger", x, w, x_zero, w_zero.flat[0], **attributes)
    if kind == 1:
        op = "QLinearConv" if convolving else "QLinearMatMul"
        y = g.node(op, x, x_scale, x_zero, w, w_scale, w_zero, g.step, y_zero, **attributes)
    else:
        w = g.node("DequantizeLinear", w, w_scale, w_zero, axis=int(not convolving))
        y = g.node("Conv" if convolving else "MatMul", x.DequantizeLinear(x_scale, x_zero), w, **attributes)
        if chance(g):
            residual = [shape[0], columns, *sizes] if convolving else [*shape[:-1], columns]
            y = y + g.fed(integers(g, left, *residual)).DequantizeLinear(x_scale, x_zero)
        y = (y.Relu() if chance(g) else y).QuantizeLinear(g.step, y_zero)
    return y.DequantizeLinear(g.step, y_zero)


def block_quantized_graph(g):
    depth, columns, block, bits = width(g), width(g), pick(g, [16, 32, 128]), pick(g, [4, 4, 8])
    blocks = -(-depth // block)
    w, scales = integers(g, np.uint8, columns, blocks, block * bits // 8), g.weight(columns, blocks) / 2**bits
    zeros = integers(g, np.uint8, columns, -(-blocks * bits // 8)) if chance(g) else None
    x = start(g, [rows(g), depth])
    return x.MatMulNBits(w, scales, zeros, domain="com.microsoft", K=depth, N=columns, bits=bits, block_size=block)


def recurrent_graph(g):
    op, gates = pick(g, [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction = pick(g, ["forward", "reverse", "bidirectional"])
    ways, steps, batch = 1 + (direction == "bidirectional"), between(g, 1, 6), max(rows(g), 1)
    depth, hidden, states = pick(g, WIDTHS), pick(g, WIDTHS), 1 + (op == "LSTM")
    inputs = [start(g, [steps, batch, depth]), *(weights(g, n, ways, gates * hidden, n) for n in (depth, hidden))]
    inputs += [maybe(g, ways, 2 * gates * hidden)]
    inputs += [g.fed(g.random.integers(1, steps + 1, batch, np.int32)) if chance(g) else None]
    inputs += [maybe(g, ways, batch, hidden) for _ in range(states)]
    inputs += [maybe(g, ways, 3 * hidden)] if op == "LSTM" else []
    attributes = {"linear_before_reset": between(g, 0, 1)} if op == "GRU" else {}
    return g.node(op, *inputs, outputs=1 + states, hidden_size=hidden, direction=direction, **attributes)


def fused_attention_graph(g):
    batch, shared, size, queries, keys = between(g, 1, 2), between(g, 1, 2), *(pick(g, WIDTHS) for _ in range(3))
    heads = shared * pick(g, [1, 1, 3])
    q, k = start(g, [batch, heads, queries, size]), start(g, [batch, shared, keys, size])
    v, mask = start(g, [batch, shared, keys, pick(g, [size, pick(g, WIDTHS)])]), None
    if chance(g):
        mask = g.weight(*pick(g, [[], [batch, 1], [batch, heads]]), queries, keys)
        mask[..., 0] = 1  # what a row without any key gives has its own tests
        mask = held(g, mask > 0 if chance(g) else mask)
    return q.Attention(k, v, mask, is_causal=between(g, 0, 1))


def forest_graph(g):
    features, targets, nodes, leaves = pick(g, WIDTHS), between(g, 1, 5), [], []
    modes = ["BRANCH_LEQ"] if chance(g) else [f"BRANCH_{each}" for each in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
    for tree in range(pick(g, WIDTHS[:12])):
        count, splits = 1, between(g, 0, 20)
        for node in range(2 * splits + 1):
            if count <= 2 * splits and (node == count - 1 or chance(g)):
                test = pick(g, modes), between(g, 0, features - 1), between(g, -4, 4) / 2, between(g, 0, 1)
                nodes.append((tree, node, *test, count, count + 1))
                count += 2
            else:
                nodes.append((tree, node, "LEAF", 0, 0.0, 0, 0, 0))
                leaves += [(tree, node, target, float(g.weight())) for target in range(targets)]
    fields = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    attributes = {f"nodes_{name}": column for name, column in zip(fields.split(), zip(*nodes))}
    attributes |= {
        f"target_{n}": column for n, column in zip(["treeids", "nodeids", "ids", "weights"], zip(*leaves))
    }
    data = np.round(g.weight(pick(g, [rows(g), width(g)]), features) * 4) / 2
    data[g.random.random(data.shape) < pick(g, [0, 0.1])] = np.nan
    aggregate = pick(g, ["SUM", "AVERAGE", "MIN", "MAX"])
    x = start(g, data.shape, data)
    return x.TreeEnsembleRegressor(
        domain="ai.onnx.ml", n_targets=targets, aggregate_function=aggregate, **attributes
    )


def exact_graph(g):
    """Movement, comparison and choice on small whole numbers of any type, with many ties."""
    g.dtype = pick(g, [np.float32, np.float32, np.float64, np.int64, np.int32])
    shape = [rows(g) for _ in range(between(g, 0, 3))] + [pick(g, WIDTHS)]
    x = start(g, shape, g.random.integers(-9, 9, shape).astype(g.dtype))
    for _ in range(between(g, 0, 2)):
        order = g.random.permutation(len(shape)).tolist()
        x, shape = x.Transpose(perm=order), [shape[i] for i in order]
    other = held(g, g.random.integers(1, 5, broadcastable(g, shape)).astype(g.dtype))
    y = g.node(pick(g, ["Add", "Sub", "Mul", "Min", "Max"]), x, other)
    y = g.node(pick(g, ["Less", "Equal", "GreaterOrEqual"]), x, other).Where(y, other) if chance(g) else y
    axis = between(g, 0, len(shape) - 1)
    results = [y, y.CumSum(axis, reverse=between(g, 0, 1)), y.Tile([between(g, 1, 2) for _ in shape])]
    if 0 not in shape:
        results += y.TopK([between(g, 1, shape[axis])], axis=axis, largest=between(g, 0, 1), outputs=2)
        results += [y.ArgMax(axis=axis, select_last_index=between(g, 0, 1)), y.ReduceSum([axis], keepdims=0)]
        results += [y.GatherElements(held(g, g.random.integers(-shape[axis], shape[axis], shape)), axis=axis)]
    return list(dict.fromkeys(pick(g, results) for _ in range(3)))


def rotary_graph(g):
    batch, heads, length, half = between(g, 1, 2), between(g, 1, 3), max(rows(g), 1), pick(g, WIDTHS)
    x = start(g, [batch, heads, length, 2 * half + (rest := pick(g, [0, 0, 6]))])
    positions = g.fed(g.random.integers(0, 20, [batch, length]))
    tables = [held(g, g.weight(20, half)) for _ in range(2)]
    return x.RotaryEmbedding(
        *tables, positions, interleaved=between(g, 0, 1), rotary_embedding_dim=rest and 2 * half
    )


FAMILIES = [row_graph, image_graph, quantized_graph] * 3
FAMILIES += [exact_graph, exact_graph, rotary_graph]
FAMILIES += [block_quantized_graph, recurrent_graph, fused_attention_graph, forest_graph]
GROWN = [attention_graph, movement_graph, lambda seed: float_graph(seed, 2)]


def relaid(g, array):
    """The same values in another layout: permuted, reversed, with gaps or misaligned."""
    kind = between(g, 0, 7)
    if not array.ndim or array.dtype.hasobject or kind > 3:
        return array
    if kind == 0:
        order = g.random.permutation(array.ndim)
        return array.transpose(order).copy().transpose(np.argsort(order))
    axis = between(g, 0, array.ndim - 1)
    if kind == 1:
        return np.flip(np.flip(array, axis).copy(), axis)
    if kind == 2:
        return np.repeat(array, 2, axis)[(slice(None),) * axis + (slice(None, None, 2),)]
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def declare_loop_inputs(graph):
    """onnxruntime needs their types. These graphs' loops all carry one tensor of floats."""
    for node in graph.node:
        for body in (each.g for each in node.attribute if each.type == each.GRAPH):
            for info, dtype, shape in zip(body.input, (np.int64, bool, np.float32), ([], [], None)):
                info.CopyFrom(helper.make_tensor_value_info(info.name, element_type(dtype), shape))
            declare_loop_inputs(body)


def valid_case(seed):
    g, sizes = Builder(seed), {}
    if chance(g, 0.2):
        g, outputs = pick(g, GROWN)(seed)
        sizes = {"b": between(g, 1, 3), "n": pick(g, WIDTHS[:12]), "m": pick(g, WIDTHS[:12])}
    else:
        outputs = listed(pick(g, FAMILIES)(g))
    model = g.model(outputs)
    model.ir_version = 11
    declare_loop_inputs(model.graph)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return Case(model.SerializeToString(), g.feed(**sizes), getattr(g, "step", 0.0))
