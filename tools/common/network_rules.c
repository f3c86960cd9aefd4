#include "tools/common/network_rules.h"

#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

#define BLANKS " \t"
#define LINE_ENDS "\r\n"
#define FILE_KIB_MAX 256
#define FILE_BYTES_MAX ((size_t)FILE_KIB_MAX << 10)

/* Cuts off the first line, without its comment. `rest` becomes NULL after the last. */
static char *next_line(char **rest)
{
    bool ends_in_crlf = strncmp(*rest + strcspn(*rest, LINE_ENDS), "\r\n", strlen("\r\n")) == 0;
    char *line = strsep(rest, LINE_ENDS);
    if (ends_in_crlf)
        (*rest)++;
    line += utf8_bom_length(line, strlen(line));
    /* Within a word, '#' starts a URL's fragment. */
    char *hash = strchr(line, '#');
    while (hash && hash > line && !strchr(BLANKS, hash[-1]))
        hash = strchr(hash + 1, '#');
    if (hash)
        *hash = '\0';
    return line;
}

/* A comma in a URL's password or path starts no rule, so a URL cannot bring another host along. */
static bool ends_at_comma(const char *rule)
{
    const char *comma = strchr(rule, ','), *scheme_end = strstr(rule, "://");
    if (!comma || !scheme_end || comma < scheme_end)
        return true;
    const char *host = scheme_end + strlen("://");
    size_t length = strcspn(host, "/?#");
    return comma < host + length && !memchr(host, '@', length);
}

static char *next_rule(char **rest)
{
    char *rule = strsep(rest, ends_at_comma(*rest) ? "," : "");
    rule += strspn(rule, BLANKS);
    for (size_t length = strlen(rule); length > 0 && strchr(BLANKS, rule[length - 1]); length--)
        rule[length - 1] = '\0';
    return rule;
}

static int32_t add_line(struct word_list *rules, char *line, thaw_error *error)
{
    while (line) {
        const char *rule[] = {next_rule(&line), NULL};
        thaw_network_options alone = {.size = sizeof alone, .allow = rule};
        if (!*rule[0])
            continue;
        TRY(thaw_network_check(&alone, error));
        word_list_add(rules, rule[0]);
    }
    return THAW_OK;
}

/* The rules point into `text`. */
static int32_t add_lines(struct word_list *rules, char *text, thaw_error *error)
{
    size_t count_before = rules->count;
    bool has_lines = strpbrk(text, LINE_ENDS);
    for (size_t number = 1; text; number++) {
        int32_t status = add_line(rules, next_line(&text), error);
        TRY(has_lines ? error_prefix(error, status, "line %zu", number) : status);
    }
    return rules->count > count_before ? THAW_OK : fail_invalid(error, "it holds no rule");
}

int32_t add_rules(const struct given_option *given, thaw_error *error)
{
    return add_lines(given->target, allocated(strdup(given->text)), error);
}

static int32_t read_rules_file(const char *path, char text[FILE_BYTES_MAX + 1], thaw_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return fail_system(error, "cannot read it");
    size_t length = fread(text, 1, FILE_BYTES_MAX + 1, file);
    int32_t status = ferror(file) ? fail_system(error, "cannot read it") : THAW_OK;
    fclose(file);
    TRY(status);
    if (length > FILE_BYTES_MAX)
        return fail_invalid(error, "it is larger than %d KiB", FILE_KIB_MAX);
    if (memchr(text, '\0', length))
        return fail_invalid(error, "it is UTF-16 or no text at all; save it as UTF-8");
    text[length] = '\0';
    return THAW_OK;
}

int32_t add_rules_from_file(const struct given_option *given, thaw_error *error)
{
    char *content = allocate(FILE_BYTES_MAX + 1);
    int32_t status = read_rules_file(given->text, content, error);
    if (status == THAW_OK)
        status = add_lines(given->target, allocated(strdup(content)), error);
    free(content);
    return error_prefix(error, status, "%s", given->text);
}
