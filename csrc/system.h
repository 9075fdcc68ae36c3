/* Memory, the floating-point mode and the CPU's features: all that the native code asks of the system. */
#ifndef KI_SYSTEM_H
#define KI_SYSTEM_H

#include <stddef.h>

/* Under AddressSanitizer a buffer has no slack and is never reused, so that every overrun is seen. */
#ifdef KI_SANITIZED
#include <sanitizer/asan_interface.h>
#define KI_EXACT_BUFFERS 1
#define ki_forbid(memory, bytes) __asan_poison_memory_region(memory, bytes)
#else
#define KI_EXACT_BUFFERS 0
#define ki_forbid(memory, bytes) ((void)0)
#endif

/* Memory aligned to a cache line, and in huge pages if large. NULL on failure. */
void *ki_allocate(size_t bytes);
void ki_release(void *memory, size_t bytes);

/* The most memory that this process has held, or 0 if the system does not say. */
size_t ki_peak_resident_bytes(void);

/* Treats denormal floats as zeros on this thread, where they would slow it. Returns the mode to restore. */
unsigned ki_flush_denormals(void);
void ki_restore_float_mode(unsigned mode);

/* The size of a core's second cache, or a common one if the system does not say. */
size_t ki_l2_bytes(void);

/* Whether shifts and conversions run beside multiply-adds, not in their place. */
int ki_has_spare_pipes(void);

/* Which of these both the CPU and the system support. The x86 ones cover what setup.py's flags of that name do. */
enum { KI_AVX2 = 1, KI_AVX2_VNNI = 2, KI_AVX512 = 4, KI_AVX512_VNNI = 8, KI_NEON_DOT = 16 };
int ki_cpu_features(void);

#endif
