#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append(thaw_error *error, const char *text)
{
    size_t used = strlen(error->message);
    size_t length = strnlen(text, sizeof error->message - used - 1);
    memcpy(error->message + used, text, length);
    error->message[used + length] = '\0';
}

__attribute__((format(printf, 4, 0))) static void
describe(thaw_error *error, int32_t code, const char *cause, const char *format, va_list arguments)
{
    error->code = code;
    vsnprintf(error->message, sizeof error->message, format, arguments);
    if (cause) {
        append(error, ": ");
        append(error, cause);
    }
}

int32_t error_set(thaw_error *error, int32_t code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (error)
        describe(error, code, NULL, format, arguments);
    va_end(arguments);
    return code;
}

int32_t error_set_errno(thaw_error *error, const char *format, ...)
{
    int number = errno;
    int32_t code = error_code_for_errno(number);
    const char *cause = strerrordesc_np(number);
    va_list arguments;
    va_start(arguments, format);
    if (error)
        describe(error, code, cause ? cause : "Unknown error", format, arguments);
    va_end(arguments);
    errno = number;
    return code;
}

int32_t error_prefix(thaw_error *error, int32_t code, const char *format, ...)
{
    if (code == THAW_OK || !error)
        return code;
    thaw_error cause = *error;
    va_list arguments;
    va_start(arguments, format);
    describe(error, code, cause.message, format, arguments);
    va_end(arguments);
    return code;
}

int32_t error_code_for_errno(int number)
{
    switch (number) {
    case ENOENT:
    case ESRCH:
        return THAW_E_NOT_FOUND;
    case EEXIST:
    case ENOTEMPTY:
        return THAW_E_EXISTS;
    case EACCES:
    case EPERM:
    case EROFS:
        return THAW_E_PERMISSION;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
        return THAW_E_NO_SPACE;
    case ETIMEDOUT:
        return THAW_E_TIMEOUT;
    case EISDIR:
    case ENOTDIR:
    case ENAMETOOLONG:
        return THAW_E_INVALID;
    default:
        return THAW_E_SYSTEM;
    }
}

void text_make_printable(char *text)
{
    for (; *text; text++) {
        if ((*text < ' ' || *text > '~') && *text != '\n')
            *text = '?';
    }
}
