#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/util.h"

static int exit_status = EXIT_FAILURE;

__attribute__((noreturn)) static void run_out(void)
{
    fputs("thaw: out of memory\n", stderr);
    _exit(exit_status);
}

void memory_exit_on_failure(int status)
{
    exit_status = status;
    buffer_failure_handler = run_out;
}

void *allocated(void *memory)
{
    if (!memory)
        run_out();
    return memory;
}

void *allocate(size_t size)
{
    return allocated(calloc(1, size));
}

char *formatted(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return allocated(length < 0 ? NULL : text);
}
