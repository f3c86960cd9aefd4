/* Small tools that every folder uses. */
#ifndef BASE_UTIL_H
#define BASE_UTIL_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define KIB 1024ULL
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define TIB (1024 * GIB)

#define DECIMAL 10
#define HEXADECIMAL 16
/* Room for any number as text. */
#define NUMBER_SIZE sizeof "18446744073709551615"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* The C library's evaluate an argument twice, and a clock may not say the same again. */
#undef MIN
#undef MAX
#define MIN(a, b) CHOOSE(a, <, b, __COUNTER__)
#define MAX(a, b) CHOOSE(a, >, b, __COUNTER__)
#define CHOOSE(a, beats, b, unique) CHOOSE_ONCE(a, beats, b, unique)
#define CHOOSE_ONCE(a, beats, b, unique)                                                           \
    ({                                                                                             \
        typeof((a) + (b)) first_##unique = (a), second_##unique = (b);                             \
        first_##unique beats second_##unique ? first_##unique : second_##unique;                   \
    })

static inline uint64_t round_down(uint64_t value, uint64_t unit)
{
    return value - value % unit;
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return round_down(value + unit - 1, unit);
}

/* Whether `length` bytes at `start` lie within `size`, with no overflow. */
static inline bool range_fits(uint64_t start, uint64_t length, uint64_t size)
{
    return start <= size && length <= size - start;
}

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Closes a descriptor unless it is negative, and keeps errno. */
static inline void close_fd(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

static inline void free_pointer(void *pointer)
{
    free(*(void **)pointer);
}

/* For variables that are released when they leave scope, unless they were taken first. */
#define AUTO_CLOSE __attribute__((cleanup(close_fd)))
#define AUTO_FREE __attribute__((cleanup(free_pointer)))

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

#define TAKE_POINTER(variable)                                                                     \
    ({                                                                                             \
        __auto_type taken_pointer = (variable);                                                    \
        (variable) = NULL;                                                                         \
        taken_pointer;                                                                             \
    })

#endif
