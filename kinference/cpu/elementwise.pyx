"""The block interpreter: a short program of elementwise operations, run on one block while it is in L1.

A block is rows x columns of at most 512 elements, so a tile of a matrix product is one too. Inputs are read
where they lie, and only the last instruction writes to the output.
"""

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy

from kinference.cpu.blocks cimport BLOCK, Operation, block_length
from kinference.cpu.buffers cimport new_floats, new_floats_in_order
from kinference.cpu.movement cimport floats, rows_along
from kinference.cpu.runtime cimport active_kernels, parallel_for
from kinference.cpu.walks cimport (
    MOST_AXES, MOST_OPERANDS, Patch, Patches, Walk, begin_walk, collapse, cut, join_walk, patch_address, patch_at,
    sort_axes, swap_with_next,
)

cnp.import_array()

cdef enum:
    TASK_ELEMENTS = 16 * BLOCK


cdef inline bint is_one_run(const Code* code, const Block* inputs, const Block* out, int columns) noexcept nogil:
    """Whether the rows follow one another, so that short ones need not waste their last vector."""
    cdef int i
    for i in range(code.inputs):
        if inputs[i].stride != inputs[i].step * columns:
            return False
    return out.stride == columns


cdef void interpret(const Code* code, const Block* inputs, const Block* out, int rows, int columns) noexcept nogil:
    cdef float storage[MOST_INSTRUCTIONS * BLOCK + 16]
    cdef float* aligned = <float*>((<size_t>storage + 63) & ~<size_t>63)
    cdef Block registers[MOST_INSTRUCTIONS]
    cdef Block scalars[2]
    cdef const Instruction* instruction
    cdef const Block* x
    cdef const Block* y
    cdef int result, i = 0, count = code.inputs
    if rows > 1 and is_one_run(code, inputs, out, columns):
        rows, columns = 1, rows * columns
    while i < code.length:
        instruction = &code.instructions[i]
        x = inputs + instruction.x if instruction.x < count else registers + instruction.x - count
        y = inputs + instruction.y if instruction.y < count else registers + instruction.y - count
        if instruction.y < 0:
            y = NULL
        if instruction.affine and x.step:
            scalars[0], scalars[1] = inputs[instruction[1].y], inputs[instruction[2].y]
            if not (scalars[0].step | scalars[0].stride | scalars[1].step | scalars[1].stride):
                y, i = scalars, i + 2
        result = code.instructions[i].result
        registers[result] = Block(aligned + result * BLOCK, columns, 1)
        i += 1
        instruction.apply(out if i == code.length else registers + result, x, y, rows, columns)


cdef struct Job:
    Walk walk  # the inputs, then the output
    Patches patches
    const Code* code
    Py_ssize_t interleaved  # so many positions take turns, a patch each


cdef Py_ssize_t lengthen_planes(Walk* walk) noexcept:
    """If the last two axes are too few elements to fill a block, let the rows run along the axis before them.

    Returns how many positions then share the same stretch of memory.
    """
    cdef int rows = walk.rank - 2, before = walk.rank - 3
    if before < 0 or walk.shape[rows] * walk.shape[rows + 1] > BLOCK // 4 or walk.shape[before] <= walk.shape[rows]:
        return 1
    swap_with_next(walk, before)
    return walk.shape[before]


cdef void run_patch(const void* data, Py_ssize_t index, char* scratch) noexcept nogil:
    cdef const Job* job = <const Job*>data
    cdef const Walk* walk = &job.walk
    cdef Py_ssize_t within
    if job.interleaved > 1:
        within = index % (job.interleaved * job.patches.down)
        index += within % job.interleaved * job.patches.down + within // job.interleaved - within
    cdef Patch patch = patch_at(walk, &job.patches, index)
    cdef Block origins[MOST_OPERANDS]
    cdef Block blocks[MOST_OPERANDS]
    cdef Py_ssize_t row, column, width = min(patch.columns, block_length(patch.columns)), height = BLOCK // width
    cdef int i
    for i in range(walk.operands):
        origins[i].data = <float*>patch_address(walk, i, &patch)
        origins[i].stride = walk.strides[i][walk.rank - 2] // 4
        origins[i].step = walk.strides[i][walk.rank - 1] != 0
        blocks[i] = origins[i]
    for row from 0 <= row < patch.rows by height:
        for column from 0 <= column < patch.columns by width:
            for i in range(walk.operands):
                blocks[i].data = origins[i].data + row * origins[i].stride + column * origins[i].step
            interpret(
                job.code, blocks, blocks + job.code.inputs,
                min(height, patch.rows - row), min(width, patch.columns - column),
            )


cdef bint spans(const Walk* walk, int operand) noexcept:
    cdef int axis
    for axis in range(walk.rank):
        if walk.shape[axis] > 1 and walk.strides[operand][axis] == 0:
            return False
    return True


cdef Apply find_operation(str name) except NULL:
    cdef const Operation* operation = active_kernels().operations
    while operation.name != NULL:
        if operation.name.decode() == name:
            return operation.apply
        operation += 1
    raise ValueError(f"no block kernel for {name}")


@cython.final
cdef class BlockProgram:
    """An ElementProgram (see ops/fused.py) on `inputs` float32 arrays, which broadcast."""

    def __init__(self, program, int inputs, int threads):
        if not 0 < inputs < MOST_OPERANDS or not 0 < len(program) <= MOST_INSTRUCTIONS:
            raise ValueError(f"a program of {len(program)} steps on {inputs} inputs is out of bounds")
        last_use = {operand: step for step, (_, operands) in enumerate(program) for operand in operands}
        # For each step, the next operation, if that alone reads its result and otherwise reads an input.
        alone = [
            name if last_use.get(inputs + step) == step + 1 and min(operands) < inputs else None
            for step, (name, operands) in enumerate(program[1:])
        ]
        places = list(range(inputs))
        free = set(range(MOST_INSTRUCTIONS))
        for step, (name, operands) in enumerate(program):
            free.update(places[i] - inputs for i in operands if i >= inputs and last_use[i] == step)
            register = min(free)
            free.remove(register)
            if name in ("Add", "Mul") and operands[0] < inputs <= operands[1]:
                operands = operands[::-1]
            self.code.instructions[step] = Instruction(
                find_operation(name), places[operands[0]], places[operands[1]] if len(operands) > 1 else -1,
                register, len(operands) == 1 and alone[step : step + 2] == ["Mul", "Add"],
            )
            places.append(inputs + register)
            self.nanoseconds += 0.06 if len(operands) == 2 else 0.2
        self.code.inputs, self.code.length = inputs, len(program)
        adding = [("Add", (0, 1))] * (inputs - 1)
        steps = [(name, tuple(sorted(operands))) for name, operands in program]
        self.code.rectifies = steps == [*adding, ("Relu", (2 * len(adding),))]
        self.code.in_tile = inputs <= 2 and (self.code.rectifies or steps == adding)
        self.threads = threads

    def __call__(self, *inputs):
        if len(inputs) != self.code.inputs:
            raise ValueError(f"expected {self.code.inputs} inputs")
        cdef list arrays = [floats(x) for x in inputs]
        cdef cnp.ndarray array, out
        cdef Job job
        cdef int i, rank = 0
        for array in arrays:
            rank = max(rank, array.ndim)
        begin_walk(&job.walk, rank)
        for array in arrays:
            if not join_walk(&job.walk, array, array.ndim):
                raise ValueError("the shapes do not broadcast")
        # The result lies in memory as the first input that has all its elements does.
        cdef cnp.npy_intp shape[MOST_AXES]
        cdef int order[MOST_AXES]
        cdef int guide = 0, along = rank - 1
        memcpy(shape, job.walk.shape, rank * sizeof(cnp.npy_intp))
        while guide < self.code.inputs and not spans(&job.walk, guide):
            guide += 1
        if guide < self.code.inputs and rank:
            sort_axes(&job.walk, guide, order)
            out, along = new_floats_in_order(rank, shape, order), order[rank - 1]
        else:
            out = new_floats(rank, shape)
            while along > 0 and shape[along] == 1:
                along -= 1
        if cnp.PyArray_SIZE(out) == 0:
            return out
        begin_walk(&job.walk, rank)
        for i in range(self.code.inputs):
            array = arrays[i] = rows_along(arrays[i], along - rank, self.threads)
            join_walk(&job.walk, array, array.ndim)
        join_walk(&job.walk, out, rank)
        sort_axes(&job.walk, self.code.inputs, NULL)
        collapse(&job.walk, 2)
        job.code, job.interleaved = &self.code, lengthen_planes(&job.walk)
        job.patches = cut(&job.walk, TASK_ELEMENTS // job.interleaved, TASK_ELEMENTS)
        parallel_for(run_patch, &job, job.patches.count, self.threads, self.nanoseconds * cnp.PyArray_SIZE(out), 0)
        return out
