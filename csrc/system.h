/* Memory and the floating-point mode: all that the native code asks of the system. */
#ifndef KI_SYSTEM_H
#define KI_SYSTEM_H

#include <stddef.h>

/* Memory aligned to a cache line, and in huge pages if large. NULL on failure. */
void *ki_allocate(size_t bytes);
void ki_release(void *memory, size_t bytes);

/* Treats denormal floats as zeros on this thread, where they would slow it. Returns the mode to restore. */
unsigned ki_flush_denormals(void);
void ki_restore_float_mode(unsigned mode);

/* The size of a core's second cache, or a common one if the system does not say. */
size_t ki_l2_bytes(void);

/* Whether shifts and conversions run beside multiply-adds, not in their place. */
int ki_has_spare_pipes(void);

#endif
