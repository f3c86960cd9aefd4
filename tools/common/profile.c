#include "tools/common/profile.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"
#include "tools/common/text.h"

#define LOG_VERSION 1
#define LINE_MAX_BYTES 65536
#define HTTPS_PORT 443
/* A log is input like any other, and its proposals get pasted into shells. */
#define SAFE_IN_A_SHELL "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:@="

const struct profile_section profile_sections[] = {
    {"calls", "Calls of the API", false},
    {"tools", "Tools called", false},
    {"tool_calls", "Tool calls, with their arguments", false},
    {"names", "Names looked up", false},
    {"connections", "Connections", false},
    {"inbound", "Connections to published ports", false},
    {"requests", "HTTPS requests to the hosts of secrets", false},
    {"secrets", "Secrets used", false},
    {"denied", "Denied", false},
    {"programs", "Programs started", true},
    {"files_written", "Files written", true},
    {"files_opened", "Files opened", true},
    {"allow", NULL, false},
    {"secret", NULL, false},
    {"allow_denied", NULL, false},
    {0},
};

static const char *text_of(const json_t *event, const char *key)
{
    return json_string_value(json_object_get(event, key)) ?: "";
}

/* A log that has been through a table has 443.0 for 443. */
static json_int_t number_of(const json_t *object, const char *key)
{
    double number = json_number_value(json_object_get(object, key));
    return number > 0 && number < (double)INT64_MAX ? (json_int_t)number : 0;
}

/* To read a port as missing would propose a rule for every port. */
static bool has_sound_numbers(const json_t *event)
{
    static const char *const keys[] = {"port", "sent", "received", "count"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *value = json_object_get(event, keys[i]);
        if (value && !json_is_null(value) && !json_is_number(value))
            return false;
    }
    return number_of(event, "port") > 0 || strcmp(text_of(event, "type"), "connect") != 0;
}

static void increase(json_t *object, const char *key, json_int_t amount)
{
    json_int_t sum;
    if (__builtin_add_overflow(number_of(object, key), amount, &sum))
        return;
    json_object_set_new(object, key, json_integer(sum));
}

/* Finds or makes the item, and counts it `times`. */
__attribute__((format(printf, 4, 5))) static json_t *note(json_t *profile, const char *section,
                                                          int times, const char *format, ...)
{
    char *key;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&key, format, arguments);
    va_end(arguments);
    key = allocated(length < 0 ? NULL : key);
    json_t *items = json_object_get(profile, section);
    if (!json_object_get(items, key))
        json_object_set_new(items, key, json_object());
    json_t *item = json_object_get(items, key);
    free(key);
    increase(item, "count", times);
    return item;
}

static void note_command(json_t *profile, const char *section, const char *prefix,
                         const json_t *event, const char *otherwise)
{
    struct buffer line = {0};
    json_t *argv = json_object_get(event, "argv"), *word;
    size_t index;
    buffer_add_text(&line, prefix);
    json_array_foreach (argv, index, word) {
        buffer_add(&line, " ", line.length > 0);
        buffer_add(&line, json_string_value(word) ?: "", json_string_length(word));
    }
    if (json_array_size(argv) == 0 && *otherwise) {
        buffer_add(&line, " ", line.length > 0);
        buffer_add_text(&line, otherwise);
    }
    if (line.length > 0)
        note(profile, section, 1, "%.*s", (int)line.length, buffer_text(&line));
    buffer_free(&line);
}

static void add_guest_event(json_t *profile, const char *type, const json_t *event)
{
    const char *path = text_of(event, "path");
    if (strcmp(type, "process_start") == 0)
        note_command(profile, "programs", "", event, path);
    else if (strcmp(type, "file_write") == 0)
        note(profile, "files_written", 1, "%s", path);
    else if (strcmp(type, "file_open") == 0)
        note(profile, "files_opened", 1, "%s", path);
}

static void add_bytes(json_t *item, const json_t *event)
{
    increase(item, "sent", number_of(event, "sent"));
    increase(item, "received", number_of(event, "received"));
}

static void add_connection(json_t *profile, const char *type, const json_t *event,
                           const char *place)
{
    const char *udp = strcmp(text_of(event, "protocol"), "udp") == 0 ? " (UDP)" : "";
    const char *error = text_of(event, "error"), *address = text_of(event, "address");
    if (strcmp(type, "close") == 0) {
        add_bytes(note(profile, "connections", 0, "%s%s", place, udp), event);
        return;
    }
    note(profile, "connections", 1, "%s%s%s%s", place, udp, *error ? ": " : "", error);
    note(profile, "allow", 1, "%s", place);
    if (*text_of(event, "scope"))
        note(profile, "allow", 1, strchr(address, ':') ? "[%s]:%lld" : "%s:%lld", address,
             number_of(event, "port"));
}

static void add_network_event(json_t *profile, const char *type, const json_t *event,
                              const char *place)
{
    const char *name = text_of(event, "name"), *header = text_of(event, "header");
    if (strcmp(type, "connect") == 0 || strcmp(type, "close") == 0) {
        add_connection(profile, type, event, place);
    } else if (strcmp(type, "http") == 0) {
        note(profile, "requests", 1, "%s %s%s", text_of(event, "method"), place,
             text_of(event, "path"));
    } else if (strcmp(type, "secret") == 0) {
        bool usual = strcmp(header, "Authorization") == 0;
        note(profile, "secrets", 1, "%s in %s to %s", name, header, place);
        note(profile, "secret", 1, "%s@%s%s%s", name, place, usual ? "" : "=", usual ? "" : header);
    } else if (strcmp(type, "denied") == 0) {
        note(profile, "denied", 1, "%s: %s", place, text_of(event, "reason"));
        if (strcmp(text_of(event, "cause"), "no_rule") == 0)
            note(profile, "allow_denied", 1, "%s", place);
    }
}

static void add_host_event(json_t *profile, const char *type, const json_t *event)
{
    const char *host = text_of(event, "host"), *result = text_of(event, "result");
    json_int_t port = number_of(event, "port");
    if (*host) {
        char place[LINE_MAX_BYTES];
        snprintf(place, sizeof place,
                 !port               ? "%s"
                 : strchr(host, ':') ? "[%s]:%lld"
                                     : "%s:%lld",
                 host, port);
        add_network_event(profile, type, event, place);
    } else if (strcmp(type, "call") == 0) {
        note_command(profile, "calls", text_of(event, "call"), event, text_of(event, "target"));
    } else if (strcmp(type, "tool_call") == 0) {
        const char *tool = text_of(event, "tool"), *arguments = text_of(event, "arguments");
        note(profile, "tools", 1, "%s", tool);
        note(profile, "tool_calls", 1, "%s%s%s", tool, *arguments ? " " : "", arguments);
    } else if (strcmp(type, "dns") == 0 && strcmp(result, "denied") != 0) {
        json_t *item = note(profile, "names", 1, "%s", text_of(event, "name"));
        increase(item, "found", strcmp(result, "found") == 0 || strcmp(result, "proxied") == 0);
    } else if (strcmp(type, "inbound") == 0) {
        add_bytes(note(profile, "inbound", 1, "port %lld", port), event);
    }
    increase(profile, "sandboxes", strcmp(type, "start") == 0);
    increase(profile, "guest_silent", strcmp(type, "guest_silent") == 0);
}

/* False if it is no event. Types that a later version adds are passed over. */
static bool add_event(json_t *profile, const json_t *event)
{
    const char *type = text_of(event, "type"), *source = text_of(event, "source");
    if (!*type || !has_sound_numbers(event) ||
        (strcmp(source, "host") != 0 && strcmp(source, "guest") != 0))
        return false;
    increase(profile, "events", 1);
    if (strcmp(type, "dropped") == 0)
        increase(profile, "dropped", number_of(event, "count"));
    else if (strcmp(source, "host") == 0)
        add_host_event(profile, type, event);
    else
        add_guest_event(profile, type, event);
    return true;
}

/* A name that was only looked up needs a rule as well, and gets a narrow one. */
static void allow_bare_lookups(json_t *profile)
{
    const char *key;
    json_t *item, *reached = json_object();
    json_object_foreach (json_object_get(profile, "allow"), key, item)
        json_object_setn_new(reached, key, strcspn(key, ":"), json_true());
    json_object_foreach (json_object_get(profile, "names"), key, item) {
        if (number_of(item, "found") && !json_object_get(reached, key) &&
            !strstr(key, ".thaw.internal"))
            note(profile, "allow", 1, "%s:%d", key, HTTPS_PORT);
    }
    json_decref(reached);
}

/* Returns its length, of which only the start is stored if it is too long; or -1 at the end. */
static long read_line(FILE *file, char line[LINE_MAX_BYTES])
{
    long length = 0;
    int c;
    for (; (c = getc_unlocked(file)) != EOF && c != '\n'; length++)
        line[length < LINE_MAX_BYTES ? length : LINE_MAX_BYTES - 1] = (char)c;
    line[length < LINE_MAX_BYTES ? length : LINE_MAX_BYTES - 1] = '\0';
    return c == EOF && length == 0 ? -1 : length;
}

static int32_t read_events(struct invocation *cli, FILE *file, const char *path, json_t *profile,
                           thaw_error *error)
{
    static char line[LINE_MAX_BYTES];
    size_t first_bad = 0;
    long length;
    for (size_t number = 1; (length = read_line(file, line)) >= 0; number++) {
        size_t start = utf8_bom_length(line, (size_t)length);
        if ((long)(start + strspn(line + start, " \t\r")) == length)
            continue;
        json_t *event =
            length < LINE_MAX_BYTES ? json_loadb(line + start, length - start, 0, NULL) : NULL;
        json_int_t version = number_of(event, "version");
        if (!add_event(profile, event)) {
            increase(profile, "unreadable", 1);
            first_bad = first_bad ? first_bad : number;
        }
        json_decref(event);
        if (version > LOG_VERSION)
            return fail(error, THAW_E_INCOMPATIBLE, "%s was written by a newer thaw", path);
    }
    if (ferror(file))
        return fail_system(error, "cannot read %s", path);
    if (first_bad && !number_of(profile, "events"))
        return fail_invalid(
            error,
            "%s is not a behaviour log, with one JSON event to a line in UTF-8: see line %zu", path,
            first_bad);
    /* A writer that was killed leaves a line unfinished, and the rest is still worth reading. */
    if (first_bad)
        notice(cli, "%s: left out lines that are not events: %lld, starting at line %zu", path,
               number_of(profile, "unreadable"), first_bad);
    return THAW_OK;
}

int32_t profile_read(struct invocation *cli, const char *path, json_t **profile, thaw_error *error)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    if (!file)
        return fail_system(error, "cannot read %s", path);
    json_t *made = allocated(json_pack("{s:i, s:i, s:i, s:i, s:i}", "events", 0, "sandboxes", 0,
                                       "dropped", 0, "guest_silent", 0, "unreadable", 0));
    for (const struct profile_section *section = profile_sections; section->key; section++)
        json_object_set_new(made, section->key, json_object());
    int32_t code = read_events(cli, file, path, made, error);
    if (file != stdin)
        fclose(file);
    if (code != THAW_OK) {
        json_decref(made);
        return code;
    }
    allow_bare_lookups(made);
    *profile = made;
    return THAW_OK;
}

void profile_subtract(json_t *profile, const json_t *baseline)
{
    for (const struct profile_section *section = profile_sections; section->key; section++) {
        const char *key;
        json_t *item;
        json_object_foreach (json_object_get(baseline, section->key), key, item)
            json_object_del(json_object_get(profile, section->key), key);
    }
}

static void add_options(struct buffer *text, const json_t *profile, const char *section,
                        const char *option)
{
    const char *key;
    json_t *item;
    json_object_foreach (json_object_get(profile, section), key, item) {
        if (key[strspn(key, SAFE_IN_A_SHELL "[]")])
            continue;
        const char *quote = key[strspn(key, SAFE_IN_A_SHELL)] ? "'" : "";
        buffer_print(text, "%s%s %s%s%s", text->length ? " " : "", option, quote, key, quote);
    }
}

char *profile_allow_options(const json_t *profile)
{
    struct buffer text = {0};
    add_options(&text, profile, "allow", "--allow");
    add_options(&text, profile, "secret", "--secret");
    return buffer_take_text(&text);
}

char *profile_denied_options(const json_t *profile)
{
    struct buffer text = {0};
    add_options(&text, profile, "allow_denied", "--allow");
    return buffer_take_text(&text);
}
