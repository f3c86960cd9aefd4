/* Reads and checks the values of options. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/common/command.h"
#include "tools/common/text.h"

void word_list_add(struct word_list *list, const char *word)
{
    list->words = allocated(reallocarray(list->words, list->count + 2, sizeof *list->words));
    list->words[list->count++] = word;
    list->words[list->count] = NULL;
}

int32_t parse_count(const char *text, uint32_t min, uint32_t max, uint32_t *count,
                    thaw_error *error)
{
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text || end[strspn(end, " \t\r\n")] || value < min || value > max)
        return fail_invalid(error, "'%s' is not a whole number from %u to %u", text, min, max);
    *count = (uint32_t)value;
    return THAW_OK;
}

int32_t set_count(const struct given_option *given, thaw_error *error)
{
    return parse_count(given->text, given->flag->min, given->flag->max, given->target, error);
}

int32_t parse_signal(const char *text, uint32_t *signal, thaw_error *error)
{
    const char *bare = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    for (int number = 1; number < SIGRTMIN; number++) {
        if (sigabbrev_np(number) && strcasecmp(bare, sigabbrev_np(number)) == 0) {
            *signal = (uint32_t)number;
            return THAW_OK;
        }
    }
    if (parse_count(text, 1, (uint32_t)SIGRTMAX, signal, error) != THAW_OK)
        return fail_invalid(error, "'%s' is not a signal, such as TERM, KILL or 9", text);
    return THAW_OK;
}

int32_t set_signal(const struct given_option *given, thaw_error *error)
{
    return parse_signal(given->text, given->target, error);
}

static int32_t parse_size(const char *text, uint64_t min, uint64_t max, uint64_t *bytes,
                          thaw_error *error)
{
    TRY(thaw_parse_size(text, bytes, error));
    bool bare = text[strspn(text, "0123456789")] == '\0';
    if (*bytes < min)
        return fail_invalid(error, "%s is out of range: the least is %s%s", text,
                            size_text(min).text,
                            bare && *bytes ? " (a number with no unit is bytes)" : "");
    if (*bytes > max)
        return fail_invalid(error, "%s is out of range: the most is %s", text, size_text(max).text);
    return THAW_OK;
}

int32_t set_size(const struct given_option *given, thaw_error *error)
{
    return parse_size(given->text, given->flag->min, given->flag->max, given->target, error);
}

int32_t set_rate(const struct given_option *given, thaw_error *error)
{
    const char *text = given->text, *slash = strrchr(text, '/');
    size_t length = slash && strcasecmp(slash, "/s") == 0 ? (size_t)(slash - text) : strlen(text);
    AUTO_FREE char *size = allocated(strndup(text, length));
    return parse_size(size, given->flag->min, UINT64_MAX, given->target, error);
}

int32_t set_duration(const struct given_option *given, thaw_error *error)
{
    return thaw_parse_duration(given->text, given->target, error);
}

int32_t check_input_file(const char *path, thaw_error *error)
{
    struct stat file;
    if (stat(path, &file) != 0 || access(path, R_OK) != 0)
        return fail_system(error, "cannot read %s", path);
    return S_ISDIR(file.st_mode) ? fail_invalid(error, "%s is a directory", path) : THAW_OK;
}

int32_t set_input_file(const struct given_option *given, thaw_error *error)
{
    TRY(check_input_file(given->text, error));
    return set_text(given, error);
}

int32_t set_either(const struct given_option *given, thaw_error *error)
{
    const char *const *choices = given->flag->choices;
    const char *chosen = choices[strcasecmp(given->text, choices[0]) != 0];
    if (strcasecmp(given->text, chosen) != 0)
        return fail_invalid(error, "'%s' is neither %s nor %s", given->text, choices[0],
                            choices[1]);
    *(const char **)given->target = chosen;
    return THAW_OK;
}

/* The rest cannot fail. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

int32_t set_switch(const struct given_option *given, thaw_error *error)
{
    *(bool *)given->target = true;
    return THAW_OK;
}

int32_t set_bit(const struct given_option *given, thaw_error *error)
{
    *(uint32_t *)given->target |= given->flag->min;
    return THAW_OK;
}

int32_t set_text(const struct given_option *given, thaw_error *error)
{
    *(const char **)given->target = given->text;
    return THAW_OK;
}

int32_t add_word(const struct given_option *given, thaw_error *error)
{
    word_list_add(given->target, given->text);
    return THAW_OK;
}
