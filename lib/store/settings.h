/*
 * What a sandbox is given beside its memory and its disks. One table, in settings.c, says how each
 * setting is stored in a state file's metadata, and where it is carried along.
 */
#ifndef LIB_STORE_SETTINGS_H
#define LIB_STORE_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>

#include "thaw.h"

/* These never change once the caller has the sandbox. */
struct command_defaults {
    char **env;
    char *workdir; /* or NULL */
    char *user;    /* or NULL */
    uint64_t max_output_bytes;
};

/* What an image runs after every boot. */
struct start_command {
    char **argv;
    char **ready;
    uint64_t ready_port;
    uint64_t ready_timeout_ms;
};

/* A mount is stored as these words. */
enum {
    MOUNT_MODE_WORD, /* one of mount_mode_names */
    MOUNT_HOST_WORD,
    MOUNT_GUEST_WORD,
    MOUNT_WORDS
};

/* By THAW_MOUNT_ mode. Ends with NULL. */
extern const char *const mount_mode_names[];

/* All zeros means that nothing is set. */
struct settings {
    struct command_defaults defaults;
    struct start_command start;
    char **warm; /* the argv of what an image runs before each template is taken */
    char **labels;
    uint64_t disk_bytes_per_second;
    uint64_t lifetime_ms;
    uint64_t idle_ms;
    uint64_t cpu_percent;
    uint64_t required_jail;
    char **network_rules; /* the entries of lib/network/plan.h, without the values of secrets */
    char *network_seed;   /* of the gateway's CA */
    char **mounts;        /* MOUNT_WORDS for each */
    uint64_t is_copy;     /* the state came from elsewhere, so the next open starts a new life */
};

/* The ways in which settings go from one state to the next. */
enum transition {
    ON_OPEN = 1 << 0, /* of a name, to resume or to reboot it. Every setting follows this. */
    ON_SAVE = 1 << 1,
    ON_SNAPSHOT = 1 << 2,
    ON_START = 1 << 3, /* of a new sandbox, from any stored name */
    ON_RUNNING_FORK = 1 << 4,
    ON_STORED_FORK = 1 << 5,
    /* What follows a reset comes from the snapshot, and the rest stays the sandbox's own. */
    ON_RUNNING_RESET = 1 << 6,
    ON_STORED_RESET = 1 << 7,
    ON_EXPORT = 1 << 8, /* and an import */
};

enum setting_type {
    SETTING_NUMBER, /* a uint64_t, stored unless it is 0 */
    SETTING_TEXT,
    SETTING_PAIRS, /* a list of "NAME=value", each stored with the key before its name */
    SETTING_WORDS, /* a list, each stored with its index after the key */
};

/* The table ends with {0}. */
extern const struct setting {
    const char *key;
    enum setting_type type;
    size_t offset;       /* in struct settings */
    uint32_t follows;    /* transitions */
    uint64_t cleared_by; /* the THAW_LIMIT_ bit, if it is a limit */
} setting_table[];

#define AUTO_SETTINGS __attribute__((cleanup(settings_clear)))
void settings_clear(struct settings *settings);

/* All that return a bool fail only when memory runs out. */

/* These replace the settings that follow the transition, and leave the others. */
bool settings_load(struct settings *settings, const char *const *metadata, enum transition way);
bool settings_copy(struct settings *to, const struct settings *from, enum transition way);

/* Makes `metadata` hold the settings that follow the transition, and no others. */
bool settings_store(const struct settings *settings, enum transition way, char ***metadata);

/* Takes out of `metadata` the settings that do not follow the transition. */
bool settings_filter(char ***metadata, enum transition way);

/* These lay checked options over the settings. */
bool settings_apply_defaults(struct settings *settings, const thaw_sandbox_options *options);
void settings_apply_limits(struct settings *settings, const thaw_sandbox_options *options);

/* Two sandboxes can share neither a port of the host nor a TAP device. */
bool network_rules_for_fork(char ***copy, const char *const *rules);

#endif
