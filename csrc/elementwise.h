/* The block interpreter's operations: one vector function over rows x columns. `out` may be an operand. */

INLINE vf operand(const float *row, int step, int i, int n) { return step ? vf_read(row + i, n) : vf_set(*row); }

INLINE void map_unary(vf (*function)(vf), ki_block out, ki_block x, int rows, int columns) {
    for (; rows > 0; rows--, out.data += out.stride, x.data += x.stride)
        EACH_VECTOR(columns, vf_write(out.data + i, function(operand(x.data, x.step, i, n)), n));
}

INLINE void map_binary(vf (*function)(vf, vf), ki_block out, ki_block x, ki_block y, int rows, int columns) {
    for (; rows > 0; rows--, out.data += out.stride, x.data += x.stride, y.data += y.stride)
        EACH_VECTOR(columns, {
            vf result = function(operand(x.data, x.step, i, n), operand(y.data, y.step, i, n));
            vf_write(out.data + i, result, n);
        });
}

#define OPERATION(name) \
    static void apply_##name(const ki_block *out, const ki_block *x, const ki_block *y, int rows, int columns)
#define UNARY(name, function) OPERATION(name) { map_unary(function, *out, *x, rows, columns); }
#define BINARY(name, function) OPERATION(name) { map_binary(function, *out, *x, *y, rows, columns); }
#define ENTRY(name, function) {#name, apply_##name},

KI_UNARY_OPERATIONS(UNARY)
KI_BINARY_OPERATIONS(BINARY)

static const ki_operation operations[] = {KI_UNARY_OPERATIONS(ENTRY) KI_BINARY_OPERATIONS(ENTRY){NULL, NULL}};

static void rotate_halves(float *out, const float *x, const float *cos, const float *sin, int half) {
    EACH_VECTOR(half, {
        vf low = vf_read(x + i, n), high = vf_read(x + half + i, n);
        vf_write(out + i, low * vf_read(cos + i, n) - high * vf_read(sin + i, n), n);
        vf_write(out + half + i, high * vf_read(cos + half + i, n) + low * vf_read(sin + half + i, n), n);
    });
}
