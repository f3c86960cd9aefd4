#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "guest-init/container/steps.h"

#define FAILURE_SIZE KIB

static char failure[FAILURE_SIZE];

bool step_failed(const char *format, ...)
{
    const char *cause = errno ? strerror(errno) : NULL;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure, sizeof failure, format, arguments);
    va_end(arguments);
    size_t used = strlen(failure);
    /* Engines choose an exit status by these words, which they know in lower case. */
    if (cause)
        snprintf(failure + used, sizeof failure - used, ": %c%s", tolower(*cause), cause + 1);
    return false;
}

const char *step_failure(void)
{
    return failure;
}
