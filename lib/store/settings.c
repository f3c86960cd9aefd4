#include "lib/store/settings.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/string_list.h"
#include "base/util.h"

/* These grant things, so no snapshot or export carries one, even if this version lacks its row. */
#define GRANT "setting."
#define KEY_SIZE (sizeof GRANT "network.rule." + NUMBER_SIZE)

#define ON_FORK (ON_RUNNING_FORK | ON_STORED_FORK)
#define AS_GRANT (ON_OPEN | ON_SAVE | ON_FORK)
#define AS_LABEL (ON_OPEN | ON_SAVE | ON_SNAPSHOT | ON_STORED_FORK | ON_EXPORT)
/* A running sandbox keeps its defaults through a reset, since other threads may be reading them. */
#define AS_DEFAULT (AS_GRANT | ON_SNAPSHOT | ON_START | ON_STORED_RESET | ON_EXPORT)
#define AS_IMAGE (AS_DEFAULT | ON_RUNNING_RESET)

#define AT(member) offsetof(struct settings, member)

/* The keys are a stored format. */
const struct setting setting_table[] = {
    {"env.", SETTING_PAIRS, AT(defaults.env), AS_DEFAULT, 0},
    {"workdir", SETTING_TEXT, AT(defaults.workdir), AS_DEFAULT, 0},
    {"user", SETTING_TEXT, AT(defaults.user), AS_DEFAULT, 0},
    {"start.argv.", SETTING_WORDS, AT(start.argv), AS_IMAGE, 0},
    {"start.ready.", SETTING_WORDS, AT(start.ready), AS_IMAGE, 0},
    {"start.port", SETTING_NUMBER, AT(start.ready_port), AS_IMAGE, 0},
    {"start.timeout-ms", SETTING_NUMBER, AT(start.ready_timeout_ms), AS_IMAGE, 0},
    {"warm.argv.", SETTING_WORDS, AT(warm), AS_IMAGE, 0},
    {"label.", SETTING_PAIRS, AT(labels), AS_LABEL, 0},
    {GRANT "max-output-bytes", SETTING_NUMBER, AT(defaults.max_output_bytes), AS_GRANT,
     THAW_LIMIT_MAX_OUTPUT},
    {GRANT "disk-bytes-per-second", SETTING_NUMBER, AT(disk_bytes_per_second), AS_GRANT,
     THAW_LIMIT_DISK_RATE},
    {GRANT "lifetime-ms", SETTING_NUMBER, AT(lifetime_ms), AS_GRANT, THAW_LIMIT_LIFETIME},
    {GRANT "idle-ms", SETTING_NUMBER, AT(idle_ms), AS_GRANT, THAW_LIMIT_IDLE},
    {GRANT "cpu-percent", SETTING_NUMBER, AT(cpu_percent), AS_GRANT, THAW_LIMIT_CPU_PERCENT},
    {GRANT "required-jail", SETTING_NUMBER, AT(required_jail), AS_GRANT, THAW_LIMIT_REQUIRE_JAIL},
    {GRANT "network.rule.", SETTING_WORDS, AT(network_rules), AS_GRANT, 0},
    {GRANT "network.seed", SETTING_TEXT, AT(network_seed), AS_GRANT, 0},
    {GRANT "mount.", SETTING_WORDS, AT(mounts), AS_GRANT, 0},
    {GRANT "is-copy", SETTING_NUMBER, AT(is_copy), ON_OPEN, 0},
    {0},
};

const char *const mount_mode_names[] = {
    [THAW_MOUNT_READ_ONLY] = "ro",
    [THAW_MOUNT_READ_WRITE] = "rw",
    [THAW_MOUNT_OVERLAY] = "overlay",
    NULL,
};

/* Where a setting lies. Its type says which of the three applies. */
union value {
    uint64_t *number;
    char **text;
    char ***list;
};

static union value value_of(const struct settings *settings, const struct setting *row)
{
    return (union value){.number = (void *)((char *)settings + row->offset)};
}

static bool is_list(const struct setting *row)
{
    return row->type == SETTING_PAIRS || row->type == SETTING_WORDS;
}

static void clear_value(const struct setting *row, union value value)
{
    if (is_list(row))
        strings_free(TAKE_POINTER(*value.list));
    else if (row->type == SETTING_TEXT)
        free(TAKE_POINTER(*value.text));
    else
        *value.number = 0;
}

void settings_clear(struct settings *settings)
{
    for (const struct setting *row = setting_table; row->key; row++)
        clear_value(row, value_of(settings, row));
}

static bool replace_text(char **text, const char *given)
{
    if (!given)
        return true;
    free(*text);
    *text = strdup(given);
    return *text != NULL;
}

static const char *word_key(char key[KEY_SIZE], const struct setting *row, size_t index)
{
    snprintf(key, KEY_SIZE, "%s%zu", row->key, index);
    return key;
}

static bool load_value(const struct setting *row, union value value, const char *const *metadata)
{
    char key[KEY_SIZE];
    const char *text;
    switch (row->type) {
    case SETTING_NUMBER:
        *value.number = strtoull(strings_get(metadata, row->key) ?: "0", NULL, DECIMAL);
        return true;
    case SETTING_TEXT:
        return replace_text(value.text, strings_get(metadata, row->key));
    case SETTING_PAIRS:
        return strings_select(value.list, metadata, row->key, "");
    default:
        for (size_t i = 0; (text = strings_get(metadata, word_key(key, row, i))); i++) {
            if (!strings_add(value.list, text))
                return false;
        }
        return true;
    }
}

static bool store_value(const struct setting *row, union value value, char ***metadata)
{
    char text[KEY_SIZE];
    switch (row->type) {
    case SETTING_NUMBER:
        snprintf(text, sizeof text, "%" PRIu64, *value.number);
        return *value.number == 0 || strings_set(metadata, row->key, text);
    case SETTING_TEXT:
        return strings_set(metadata, row->key, *value.text);
    case SETTING_PAIRS:
        return strings_select(metadata, CONST_STRINGS(*value.list), "", row->key);
    default:
        for (size_t i = 0; *value.list && (*value.list)[i]; i++) {
            if (!strings_set(metadata, word_key(text, row, i), (*value.list)[i]))
                return false;
        }
        return true;
    }
}

bool settings_load(struct settings *settings, const char *const *metadata, enum transition way)
{
    for (const struct setting *row = setting_table; row->key; row++) {
        if (!(row->follows & way))
            continue;
        clear_value(row, value_of(settings, row));
        if (!load_value(row, value_of(settings, row), metadata))
            return false;
    }
    return true;
}

bool network_rules_for_fork(char ***copy, const char *const *rules)
{
    if (strings_get(rules, "tap") || strings_get(rules, "tap_fd"))
        return true;
    bool is_whole = strings_add_all(copy, rules);
    strings_drop(*copy, "publish=");
    return is_whole;
}

/* Two sandboxes must not write to one folder unless each was told to. */
static bool mounts_for_fork(char ***copy, const char *const *words)
{
    for (size_t i = 0; words && words[i]; i++) {
        bool is_writable = i % MOUNT_WORDS == MOUNT_MODE_WORD &&
                           strcmp(words[i], mount_mode_names[THAW_MOUNT_READ_WRITE]) == 0;
        if (!strings_add(copy, is_writable ? mount_mode_names[THAW_MOUNT_READ_ONLY] : words[i]))
            return false;
    }
    return true;
}

bool settings_store(const struct settings *settings, enum transition way, char ***metadata)
{
    struct settings carried = *settings;
    AUTO_STRINGS char **fork_rules = NULL;
    AUTO_STRINGS char **fork_mounts = NULL;
    if (way & ON_FORK) {
        if (!network_rules_for_fork(&fork_rules, CONST_STRINGS(settings->network_rules)) ||
            !mounts_for_fork(&fork_mounts, CONST_STRINGS(settings->mounts)))
            return false;
        carried.mounts = fork_mounts;
        carried.network_rules = fork_rules;
    }
    strings_drop(*metadata, GRANT);
    for (const struct setting *row = setting_table; row->key; row++) {
        if (is_list(row))
            strings_drop(*metadata, row->key);
        else
            strings_set(metadata, row->key, NULL);
        if ((row->follows & way) && !store_value(row, value_of(&carried, row), metadata))
            return false;
    }
    return true;
}

bool settings_copy(struct settings *to, const struct settings *from, enum transition way)
{
    AUTO_STRINGS char **metadata = NULL;
    return settings_store(from, way, &metadata) && settings_load(to, CONST_STRINGS(metadata), way);
}

bool settings_filter(char ***metadata, enum transition way)
{
    AUTO_SETTINGS struct settings settings = {0};
    return settings_load(&settings, CONST_STRINGS(*metadata), way) &&
           settings_store(&settings, way, metadata);
}

bool settings_apply_defaults(struct settings *settings, const thaw_sandbox_options *options)
{
    return strings_merge(&settings->defaults.env, options->env) &&
           replace_text(&settings->defaults.workdir, options->workdir) &&
           replace_text(&settings->defaults.user, options->user);
}

void settings_apply_limits(struct settings *settings, const thaw_sandbox_options *options)
{
    const struct settings given = {
        .defaults.max_output_bytes = options->max_output_bytes,
        .disk_bytes_per_second = options->disk_bytes_per_second,
        .lifetime_ms = options->lifetime_ms,
        .idle_ms = options->idle_ms,
        .cpu_percent = options->cpu_percent,
        .required_jail = options->required_jail,
    };
    for (const struct setting *row = setting_table; row->key; row++) {
        uint64_t limit = row->cleared_by ? *value_of(&given, row).number : 0;
        if (limit > 0 || (options->clear_limits & row->cleared_by))
            *value_of(settings, row).number = limit;
    }
}
