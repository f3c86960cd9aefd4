/* Failures and notices. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tools/common/command.h"
#include "tools/common/text.h"

static void describe(thaw_error *error, int32_t code, const char *format, va_list arguments)
{
    error->code = code;
    vsnprintf(error->message, sizeof error->message, format, arguments);
    /* An argument that was typed with a newline must not make two lines of one. */
    for (char *at = error->message; (at = strchr(at, '\n'));)
        *at = ' ';
}

void describe_failure(thaw_error *error, int32_t code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    describe(error, code, format, arguments);
    va_end(arguments);
}

void describe_errno(thaw_error *error, const char *format, ...)
{
    const char *reason = strerror(errno);
    va_list arguments;
    va_start(arguments, format);
    describe(error, THAW_E_SYSTEM, format, arguments);
    va_end(arguments);
    size_t used = strlen(error->message);
    snprintf(error->message + used, sizeof error->message - used, ": %s", reason);
}

void report_failure(const thaw_error *error)
{
    thaw_error copy = *error;
    char *rest = copy.message;
    fputs("thaw: ", stderr);
    do {
        print_safely(stderr, strsep(&rest, "\n"));
        fputc('\n', stderr);
    } while (rest && *rest);
}

void notice(const char *format, ...)
{
    thaw_error line;
    va_list arguments;
    va_start(arguments, format);
    describe(&line, THAW_OK, format, arguments);
    va_end(arguments);
    if (!cli.quiet)
        report_failure(&line);
}

json_t *result_as_list(void)
{
    json_decref(cli.result);
    cli.result = allocated(json_array());
    return cli.result;
}

void *allocated(void *memory)
{
    if (!memory) {
        fputs("thaw: out of memory\n", stderr);
        exit(STATUS_THAW_FAILED);
    }
    return memory;
}

double clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}
