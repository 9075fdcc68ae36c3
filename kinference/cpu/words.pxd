from kinference.cpu.buffers cimport Buffer
from kinference.cpu.gemm cimport Rows
from kinference.cpu.layout cimport Layout

cdef Buffer quantize_rows(Rows* rows, const Layout* layout, int threads)
