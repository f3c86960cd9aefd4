/* For programs that end when memory runs out. The library reports that, and uses none of this. */
#ifndef BASE_MEMORY_H
#define BASE_MEMORY_H

#include <stddef.h>

/* Sets the exit status for that, and makes it hold for buffers too. */
void memory_exit_on_failure(int status);

/* Returns `memory` unless it is NULL. */
__attribute__((returns_nonnull)) void *allocated(void *memory);

/* Zeroed memory, and a text, for the caller to free. */
__attribute__((returns_nonnull)) void *allocate(size_t size);
__attribute__((format(printf, 1, 2), returns_nonnull)) char *formatted(const char *format, ...);

#endif
