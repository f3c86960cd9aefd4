#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* Callers allocate thaw_error, so it cannot grow. Its errno takes the last bytes of `message`. */
#define TEXT_SIZE (THAW_MESSAGE_MAX - sizeof(int32_t))

void error_keep_errno(thaw_error *error, int32_t number)
{
    if (error)
        memcpy(error->message + TEXT_SIZE, &number, sizeof number);
}

int32_t error_kept_errno(const thaw_error *error)
{
    int32_t number = 0;
    if (error)
        memcpy(&number, error->message + TEXT_SIZE, sizeof number);
    return number;
}

static void replace_newlines(char *text, char replacement)
{
    while ((text = strchr(text, '\n')))
        *text = replacement;
}

void error_append(thaw_error *error, const char *text)
{
    if (!error)
        return;
    size_t used = strlen(error->message);
    size_t length = strnlen(text, TEXT_SIZE - used - 1);
    memcpy(error->message + used, text, length);
    error->message[used + length] = '\0';
}

void error_format(thaw_error *error, int32_t code, const char *format, va_list arguments)
{
    if (!error)
        return;
    error->code = code;
    vsnprintf(error->message, TEXT_SIZE, format, arguments);
    error_keep_errno(error, 0);
    /* An argument that was typed with a newline must not make two lines of one. */
    replace_newlines(error->message, ' ');
}

int32_t error_set(thaw_error *error, int32_t code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_format(error, code, format, arguments);
    va_end(arguments);
    return code;
}

int32_t error_set_errno(thaw_error *error, int32_t code, const char *format, ...)
{
    int number = errno;
    if (code == THAW_OK)
        code = error_code_for_errno(number);
    va_list arguments;
    va_start(arguments, format);
    error_format(error, code, format, arguments);
    va_end(arguments);
    error_append(error, ": ");
    error_append(error, strerrordesc_np(number) ?: "Unknown error");
    error_keep_errno(error, number);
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
    error_format(error, code, format, arguments);
    va_end(arguments);
    error_append(error, ": ");
    error_append(error, cause.message);
    error_keep_errno(error, error_kept_errno(&cause));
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

char *text_make_one_line(char *text)
{
    text_make_printable(text);
    replace_newlines(text, '?');
    return text;
}
