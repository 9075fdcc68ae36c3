/* Every module links its own copy of this file, so it keeps no state. */
#define _GNU_SOURCE
#include "system.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#define PSAPI_VERSION 2 /* in kernel32, which is always linked */
#include <malloc.h>
#include <windows.h>

#include <psapi.h> /* needs windows.h first */
#else
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#endif

#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

#define CACHE_LINE 64
/* Mapped memory goes back to the system when released; malloc would keep it. */
#define MAPPED_FROM (KI_EXACT_BUFFERS ? SIZE_MAX : (size_t)1 << 18)

#if defined(_WIN32)
/* Large pages need a privilege that users seldom have. */
void *ki_allocate(size_t bytes) {
    if (bytes < MAPPED_FROM) return _aligned_malloc(bytes ? bytes : 1, CACHE_LINE);
    return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void ki_release(void *memory, size_t bytes) {
    if (bytes < MAPPED_FROM) _aligned_free(memory);
    else VirtualFree(memory, 0, MEM_RELEASE);
}
#else
#define HUGE_PAGE ((size_t)1 << 21)

static size_t mapped_bytes(size_t bytes) {
    size_t unit = bytes < HUGE_PAGE ? 1 << 16 : HUGE_PAGE;
    return (bytes + unit - 1) / unit * unit;
}

void *ki_allocate(size_t bytes) {
    if (bytes < MAPPED_FROM) {
        void *memory;
        return posix_memalign(&memory, CACHE_LINE, bytes ? bytes : 1) ? NULL : memory;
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
#endif

size_t ki_peak_resident_bytes(void) {
#if defined(_WIN32)
    PROCESS_MEMORY_COUNTERS counters;
    return GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters) ? counters.PeakWorkingSetSize : 0;
#elif defined(__APPLE__)
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) ? 0 : (size_t)usage.ru_maxrss;
#else
    /* Linux starts ru_maxrss from the parent's peak. */
    FILE *status = fopen("/proc/self/status", "r");
    if (!status) return 0;
    char line[256];
    size_t kilobytes = 0;
    while (fgets(line, sizeof line, status) && sscanf(line, "VmHWM: %zu", &kilobytes) != 1) {}
    fclose(status);
    return kilobytes << 10;
#endif
}

#if defined(_WIN32)
static int64_t reported_l2_bytes(void) {
    DWORD length = 0;
    GetLogicalProcessorInformation(NULL, &length);
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION *parts = malloc(length);
    int64_t bytes = 0;
    if (parts && GetLogicalProcessorInformation(parts, &length))
        for (size_t i = 0; i < length / sizeof *parts && !bytes; i++)
            if (parts[i].Relationship == RelationCache && parts[i].Cache.Level == 2) bytes = parts[i].Cache.Size;
    free(parts);
    return bytes;
}
#elif defined(__APPLE__)
/* Some values have 32 bits, which land in the low half. */
static int64_t system_value(const char *name) {
    int64_t value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) ? 0 : value;
}

/* Apple's cores share theirs in clusters. Level 0 is the fast cores. */
static int64_t reported_l2_bytes(void) {
    int64_t sharers = system_value("hw.perflevel0.cpusperl2");
    return sharers > 0 ? system_value("hw.perflevel0.l2cachesize") / sharers : 0;
}
#elif defined(_SC_LEVEL2_CACHE_SIZE)
static int64_t reported_l2_bytes(void) { return sysconf(_SC_LEVEL2_CACHE_SIZE); }
#else
static int64_t reported_l2_bytes(void) { return 0; }
#endif

size_t ki_l2_bytes(void) {
    int64_t bytes = reported_l2_bytes();
    return bytes > 0 ? (size_t)bytes : (size_t)1 << 19;
}

#if defined(__x86_64__)
/* Not __builtin_cpu_supports, whose library Microsoft's linker lacks. */
#include <cpuid.h>
#include <xmmintrin.h>

typedef struct {
    unsigned a, b, c, d;
} registers;

/* Zeros for a leaf that the CPU lacks. */
static registers identify(unsigned leaf, unsigned subleaf) {
    registers found = {0};
    __get_cpuid_count(leaf, subleaf, &found.a, &found.b, &found.c, &found.d);
    return found;
}

static int has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

int ki_cpu_features(void) {
    enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe0, AVX_VNNI = 1 << 4 };
    if (!has_all(identify(1, 0).c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return 0;
    unsigned saved; /* the registers that the system keeps when it switches threads */
    __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    registers extended = identify(7, 0);
    if (!has_all(saved, SAVES_YMM) || !(extended.b & bit_AVX2)) return 0;
    int features = KI_AVX2 | (extended.a >= 1 && identify(7, 1).a & AVX_VNNI ? KI_AVX2_VNNI : 0);
    if (has_all(saved, SAVES_ZMM) && has_all(extended.b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
        features |= KI_AVX512 | (extended.c & bit_AVX512VNNI ? KI_AVX512_VNNI : 0);
    return features;
}

int ki_has_spare_pipes(void) { return identify(0, 0).b == signature_AMD_ebx; }

unsigned ki_flush_denormals(void) {
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040); /* flush results to zero, and read operands as zero */
    return mode;
}

void ki_restore_float_mode(unsigned mode) { _mm_setcsr(mode); }
#else
int ki_cpu_features(void) {
#if defined(__aarch64__) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? KI_NEON_DOT : 0;
#elif defined(__aarch64__) && defined(__APPLE__)
    return KI_NEON_DOT; /* every one of Apple's has it */
#else
    return 0;
#endif
}

int ki_has_spare_pipes(void) { return 0; }
unsigned ki_flush_denormals(void) { return 0; }
void ki_restore_float_mode(unsigned mode) { (void)mode; }
#endif
