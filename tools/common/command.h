/* What a command of `thaw` is, and what it works with. */
#ifndef TOOLS_COMMON_COMMAND_H
#define TOOLS_COMMON_COMMAND_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/util.h"
#include "tools/common/options.h"

enum {
    STATUS_FAILED = 1,
    STATUS_TIMEOUT = 124,
    STATUS_THAW_FAILED = 125,
    STATUS_SIGNALED = 128,
};

enum {
    UNLIMITED = -1,
    MAX_OPTION_TABLES = 14,
    SECRETS_MAX = 64,
    LAB_PORTS_MAX = 32,
};

enum vm_use {
    NO_VM,
    NEW_SANDBOX,   /* open_sandbox starts one */
    NAMED_SANDBOX, /* open_sandbox resumes one */
};

struct command {
    const char *name; /* one word or two */
    const char *usage;
    const char *summary;
    const char *help; /* paragraphs, and last "Examples:" with indented lines */
    const struct flag *options[MAX_OPTION_TABLES];
    const void *own_defaults; /* these two are set with OWN_STATE */
    size_t own_size;
    int min_operands;
    int max_operands;
    bool takes_command;       /* the words after the operands are a command line for the guest */
    bool takes_abbreviations; /* of long options. No new command should: see options.c. */
    bool without_store;       /* leave the store unopened */
    bool visits_every_name;   /* unless it is given some */
    bool leaves_a_holder;
    enum vm_use vm;
    int32_t (*check)(struct invocation *cli,
                     thaw_error *error); /* finds bad input, before any lab boots */
    int32_t (*run)(struct invocation *cli, thaw_error *error);
};

/* For a command that has options or state of its own: their struct, and its first values. */
#define OWN_STATE(type, ...) .own_defaults = &(const type){__VA_ARGS__}, .own_size = sizeof(type)

/* What the options for the network and the behaviour log set. */
struct network_choices {
    thaw_network_options options;
    thaw_audit_options audit;
    struct word_list allowed;
    struct word_list published;
    thaw_secret secrets[SECRETS_MAX];
    const thaw_secret *secret_list[SECRETS_MAX + 1];
    size_t secret_count;
    uint32_t tap_fd;
    bool is_off;
    bool shows_allow_list;
};

/* What a command needs of the lab, in case it moves there. */
struct lab_needs {
    uint64_t memory_bytes;
    bool network;
    uint16_t ports[LAB_PORTS_MAX];
    uint32_t port_count;
};

/* The one command that this process carries out. */
struct invocation {
    const char *program; /* for messages; NULL stands for "thaw" */
    const struct command *command;
    const struct command *const *known; /* all commands, up to a NULL */
    struct word_list operands;
    char **guest_argv;
    void *own; /* starts as a copy of the command's own_defaults */

    /* What the shared options set. */
    thaw_sandbox_options machine;
    thaw_disk disks[THAW_EXTRA_DISKS_MAX];
    const thaw_disk *disk_list[THAW_EXTRA_DISKS_MAX + 1];
    const thaw_mount *mount_list[THAW_MOUNTS_MAX + 1];
    struct network_choices network;
    struct word_list env;
    struct word_list labels;
    const char *workdir;
    const char *user;
    const char *console_path;
    uint64_t timeout_ms;
    uint64_t max_output_bytes;
    int64_t wait_ms;
    bool json;
    bool quiet;
    struct lab_needs lab;

    enum vm_use vm; /* the command's, unless `check` changes it */
    thaw_store *store;
    const char *name;      /* of the named sandbox; the first operand unless `check` sets it */
    thaw_sandbox *sandbox; /* after `run`, suspended under `name` if it has one and no holder */
    json_t *result;        /* what --json prints after that; starts as an empty object */
    int status;            /* the exit status, unless thaw itself fails */

    /* session.c's own. */
    double first_wait_ms;
    double began_ms;
    double started_ms;
    FILE *console_file;
};

static inline const char *program_name(const struct invocation *cli)
{
    return cli->program ?: "thaw";
}

/* ---- help.c ---- */

void print_options(const struct flag *flag);
void print_help(const struct invocation *cli);

/* ---- report.c ---- */

/* One line on stderr, unless --quiet was given. */
#define notice(cli, ...) print_notice((cli)->quiet, __VA_ARGS__)
__attribute__((format(printf, 2, 3))) void print_notice(bool is_quiet, const char *format, ...);
void report_failure(const thaw_error *error);

/* Turns cli->result into an empty array, and returns it. */
json_t *result_as_list(struct invocation *cli);

/* ---- session.c ---- */

/* Finds what is wrong with the sandbox that the command asks for, and starts nothing. */
int32_t check_sandbox(struct invocation *cli, thaw_error *error);
int32_t check_name_is_free(struct invocation *cli, const char *name, thaw_error *error);
int32_t check_is_sandbox(struct invocation *cli, const char *name, thaw_error *error);

/* Whether `thaw start` has given it to a holder. */
bool is_started(struct invocation *cli, const char *name);

/*
 * Waits, as long as --wait allows, until a named sandbox is started or nobody is using it. What is
 * left of that time becomes the timeout in cli->machine.
 */
int32_t wait_until_free(struct invocation *cli, const char *name, thaw_error *error);

/* Says so if the caller is about to wait for `name`. */
void announce_wait(struct invocation *cli, const char *name);

/* Makes --env, --workdir, --user and --max-output the defaults of a sandbox yet to start. */
void set_sandbox_defaults(struct invocation *cli);

/* Starts, resumes or joins cli->sandbox, as cli->vm says. */
int32_t open_sandbox(struct invocation *cli, thaw_error *error);

/*
 * Saves and ends cli->sandbox, if any, or leaves one that is started. Returns `outcome`, the work's
 * own, if that is a failure.
 */
int32_t finish_sandbox(struct invocation *cli, int32_t outcome, thaw_error *error);

/* Interrupts a cell and waits for its end, so that a save does not catch it halfway there. */
void stop_cell(thaw_eval *eval);

/* Adds "restored", "timings" and "usage" to cli->result. */
int32_t record_usage(struct invocation *cli, thaw_error *error);

/* The names of the THAW_JAIL_ layers, lowest bit first. Ends with NULL. */
extern const char *const jail_layer_names[];

#endif
