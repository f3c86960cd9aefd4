/* Failures are values: a code to return, and a message in the caller's error object. */
#ifndef BASE_ERROR_H
#define BASE_ERROR_H

#include <stdarg.h>

/* For thaw_error and its codes alone, so that every process shares one definition. */
#include "thaw.h"

/* Runs a call that returns a THAW_ code, and returns from the caller if it failed. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        int32_t try_status = (call);                                                               \
        if (try_status != THAW_OK)                                                                 \
            return try_status;                                                                     \
    } while (0)

/* Each of these fills `error`, which may be NULL, with one line, and yields the code. */
#define fail(error, code, ...) failure_code(error_set(error, code, __VA_ARGS__))
#define fail_invalid(error, ...) fail(error, THAW_E_INVALID, __VA_ARGS__)
/* These two append errno's text. The first also picks the code that fits it. */
#define fail_errno(error, ...) failure_code(error_set_errno(error, THAW_OK, __VA_ARGS__))
#define fail_system(error, ...) failure_code(error_set_errno(error, THAW_E_SYSTEM, __VA_ARGS__))
#define fail_no_memory(error) fail(error, THAW_E_SYSTEM, "out of memory")

/* What EAGAIN means when a thread or a process is started. */
#define TASK_LIMIT_REACHED "the host's limit on tasks is reached (pids.max, TasksMax or ulimit -u)"

__attribute__((format(printf, 3, 4))) int32_t error_set(thaw_error *error, int32_t code,
                                                        const char *format, ...);
__attribute__((format(printf, 3, 4))) int32_t error_set_errno(thaw_error *error, int32_t code,
                                                              const char *format, ...);
__attribute__((format(printf, 3, 0))) void error_format(thaw_error *error, int32_t code,
                                                        const char *format, va_list arguments);

/* The one way for a message to get more lines. */
void error_append(thaw_error *error, const char *text);

/* Puts "PREFIX: " before the message of a failure, and returns `code`. */
__attribute__((format(printf, 3, 4))) int32_t error_prefix(thaw_error *error, int32_t code,
                                                           const char *format, ...);

int32_t error_code_for_errno(int number);

/* What thaw_error_errno gives. A new message clears it, and fail_errno and fail_system set it. */
void error_keep_errno(thaw_error *error, int32_t number);
int32_t error_kept_errno(const thaw_error *error);

/* Makes untrusted text safe for a terminal: all but printable ASCII and newlines becomes '?'. */
void text_make_printable(char *text);
/* The same for newlines too. Returns `text`. */
char *text_make_one_line(char *text);

/* Lets compilers and analysers see that a failure is never THAW_OK. */
static inline int32_t failure_code(int32_t code)
{
    return code == THAW_OK ? THAW_E_SYSTEM : code;
}

#endif
