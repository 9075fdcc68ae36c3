#define _GNU_SOURCE
#include "system.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Mapped memory goes back to the system when released; malloc would keep it. */
#define MAPPED_FROM ((size_t)1 << 18)
#define HUGE_PAGE ((size_t)1 << 21)

static size_t mapped_bytes(size_t bytes) {
    size_t unit = bytes < HUGE_PAGE ? 1 << 16 : HUGE_PAGE;
    return (bytes + unit - 1) / unit * unit;
}

void *ki_allocate(size_t bytes) {
    if (bytes < MAPPED_FROM) {
        void *memory;
        return posix_memalign(&memory, 64, bytes ? bytes : 1) ? NULL : memory;
    }
    size_t length = mapped_bytes(bytes), slack = bytes < HUGE_PAGE ? 0 : HUGE_PAGE;
    char *start = mmap(NULL, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    if (slack) {
        size_t skipped = -(uintptr_t)start % HUGE_PAGE;
        if (skipped) munmap(start, skipped);
        start += skipped;
        munmap(start + length, slack - skipped);
#ifdef MADV_HUGEPAGE
        madvise(start, length, MADV_HUGEPAGE);
#endif
    }
    return start;
}

void ki_release(void *memory, size_t bytes) {
    if (bytes < MAPPED_FROM) free(memory);
    else munmap(memory, mapped_bytes(bytes));
}

size_t ki_l2_bytes(void) {
    long bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return bytes > 0 ? (size_t)bytes : (size_t)1 << 19;
}

#if defined(__x86_64__)
#include <xmmintrin.h>

int ki_has_spare_pipes(void) { return __builtin_cpu_is("amd"); }

unsigned ki_flush_denormals(void) {
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040); /* flush results to zero, and read operands as zero */
    return mode;
}

void ki_restore_float_mode(unsigned mode) { _mm_setcsr(mode); }
#else
int ki_has_spare_pipes(void) { return 0; }
unsigned ki_flush_denormals(void) { return 0; }
void ki_restore_float_mode(unsigned mode) { (void)mode; }
#endif
