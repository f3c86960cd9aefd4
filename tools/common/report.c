/* Failures and notices. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tools/common/command.h"
#include "tools/common/text.h"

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

void print_notice(bool is_quiet, const char *format, ...)
{
    thaw_error line;
    va_list arguments;
    va_start(arguments, format);
    error_format(&line, THAW_OK, format, arguments);
    va_end(arguments);
    if (!is_quiet)
        report_failure(&line);
}

json_t *result_as_list(struct invocation *cli)
{
    json_decref(cli->result);
    cli->result = allocated(json_array());
    return cli->result;
}
