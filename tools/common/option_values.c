/* Reads and checks the values of options. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/common/command.h"
#include "tools/common/text.h"

int32_t parse_count(const char *text, uint32_t min, uint32_t max, uint32_t *count,
                    thaw_error *error)
{
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text || end[strspn(end, " \t\r\n")] || value < min || value > max)
        return cli_refuse(error, "'%s' is not a whole number from %u to %u", text, min, max);
    *count = (uint32_t)value;
    return THAW_OK;
}

int32_t set_count(const struct flag *flag, const char *text, thaw_error *error)
{
    return parse_count(text, flag->min, flag->max, flag->target, error);
}

int32_t set_size(const struct flag *flag, const char *text, thaw_error *error)
{
    uint64_t *bytes = flag->target;
    CLI_TRY(thaw_parse_size(text, bytes, error));
    bool bare = text[strspn(text, "0123456789")] == '\0';
    if (*bytes < flag->min)
        return cli_refuse(error, "%s is out of range: the least is %s%s", text,
                          size_text(flag->min).text,
                          bare && *bytes ? " (a number with no unit is bytes)" : "");
    if (*bytes > flag->max)
        return cli_refuse(error, "%s is out of range: the most is %s", text,
                          size_text(flag->max).text);
    return THAW_OK;
}

int32_t set_rate(const struct flag *flag, const char *text, thaw_error *error)
{
    const char *slash = strrchr(text, '/');
    size_t length = slash && strcasecmp(slash, "/s") == 0 ? (size_t)(slash - text) : strlen(text);
    char *size = allocated(strndup(text, length));
    struct flag as_size = {.target = flag->target, .min = flag->min, .max = UINT64_MAX};
    int32_t code = set_size(&as_size, size, error);
    free(size);
    return code;
}

int32_t set_duration(const struct flag *flag, const char *text, thaw_error *error)
{
    return thaw_parse_duration(text, flag->target, error);
}

int32_t set_input_file(const struct flag *flag, const char *text, thaw_error *error)
{
    struct stat file;
    if (stat(text, &file) != 0 || access(text, R_OK) != 0)
        return cli_fail_errno(error, "cannot read %s", text);
    if (S_ISDIR(file.st_mode))
        return cli_refuse(error, "%s is a directory", text);
    return set_text(flag, text, error);
}

/* The rest cannot fail. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

int32_t set_switch(const struct flag *flag, const char *text, thaw_error *error)
{
    *(bool *)flag->target = true;
    return THAW_OK;
}

int32_t set_bit(const struct flag *flag, const char *text, thaw_error *error)
{
    *(uint32_t *)flag->target |= flag->min;
    return THAW_OK;
}

int32_t set_text(const struct flag *flag, const char *text, thaw_error *error)
{
    *(const char **)flag->target = text;
    return THAW_OK;
}

int32_t add_word(const struct flag *flag, const char *text, thaw_error *error)
{
    word_list_add(flag->target, text);
    return THAW_OK;
}
