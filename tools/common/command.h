/* What the parts of the command line share. */
#ifndef TOOLS_COMMON_COMMAND_H
#define TOOLS_COMMON_COMMAND_H

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "dev/lab/lab.h"
#include "thaw.h"
#include "tools/common/options.h"

enum {
    STATUS_FAILED = 1,
    STATUS_TIMEOUT = 124,
    STATUS_THAW_FAILED = 125,
    STATUS_SIGNALED = 128,
};

enum {
    UNLIMITED = -1,
    MAX_OPTION_TABLES = 12
};

enum vm_use {
    NO_VM,
    NEW_SANDBOX,   /* `run` may call start_sandbox */
    NAMED_SANDBOX, /* `run` may call resume_sandbox */
};

struct command {
    const char *name; /* one word or two */
    const char *usage;
    const char *summary;
    const char *help; /* paragraphs, and last "Examples:" with indented lines */
    const struct flag *options[MAX_OPTION_TABLES];
    int min_operands;
    int max_operands;
    bool takes_command; /* the words after the operands are a command line for the guest */
    bool without_store; /* leave cli.store unopened */
    enum vm_use vm;
    int32_t (*check)(thaw_error *error); /* finds bad input, before any lab boots */
    int32_t (*run)(thaw_error *error);
    /* In place of all but the name and the summary, for a command with a parser of its own. */
    int (*main)(int argc, char **argv);
};

/* Ends with NULL. */
extern const struct command *const commands[];

/* The one command that this process carries out. */
struct invocation {
    const struct command *command;
    struct word_list operands;
    char **guest_argv;

    /* What the shared options set. */
    thaw_sandbox_options machine;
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
    struct lab_options lab; /* for the case that the command moves there */

    enum vm_use vm; /* the command's, unless `check` changes it */
    thaw_store *store;
    const char *name;      /* of the named sandbox; the first operand unless `check` sets it */
    thaw_sandbox *sandbox; /* suspended under `name` after `run`, if there is a name */
    json_t *result;        /* what --json prints after that; starts as an empty object */
    int status;            /* the exit status, unless thaw itself fails */
};

extern struct invocation cli;

/* Returns from the caller if a call that yields a THAW_ code fails. */
#define CLI_TRY(call)                                                                              \
    do {                                                                                           \
        int32_t failure = (call);                                                                  \
        if (failure != THAW_OK)                                                                    \
            return failure;                                                                        \
    } while (0)

/* ---- report.c ---- */

/* Each fills `error` with one printable line, and yields a code that is not THAW_OK. */
#define cli_fail(error, code, ...) (describe_failure(error, code, __VA_ARGS__), code)
#define cli_refuse(error, ...) cli_fail(error, THAW_E_INVALID, __VA_ARGS__)
#define cli_fail_errno(error, ...) (describe_errno(error, __VA_ARGS__), THAW_E_SYSTEM)

__attribute__((format(printf, 3, 4))) void describe_failure(thaw_error *error, int32_t code,
                                                            const char *format, ...);
__attribute__((format(printf, 2, 3))) void describe_errno(thaw_error *error, const char *format,
                                                          ...);

/* One line on stderr, unless --quiet was given. */
__attribute__((format(printf, 1, 2))) void notice(const char *format, ...);
void report_failure(const thaw_error *error);

/* Turns cli.result into an empty array, and returns it. */
json_t *result_as_list(void);

/* Ends the program if `memory` is NULL. */
void *allocated(void *memory);

double clock_ms(void);

/* ---- help.c ---- */

void print_overview(void);
void print_help(const struct command *command);

/* ---- fallback.c ---- */

/* Whether this host and THAW_LAB send commands that need a VM to the lab. */
int32_t choose_lab(bool *wanted, thaw_error *error);

/* Runs the whole command again in the lab, and sets cli.status. */
int32_t rerun_in_lab(char **argv, thaw_error *error);

/* ---- session.c ---- */

/* Finds what is wrong with the sandbox that the command asks for, and starts nothing. */
int32_t check_sandbox(thaw_error *error);
int32_t check_name_is_free(const char *name, thaw_error *error);
int32_t check_is_sandbox(const char *name, thaw_error *error);

/*
 * Waits, as long as --wait allows, until nobody is using a named sandbox. What is left of that time
 * becomes the timeout in cli.machine.
 */
int32_t wait_until_free(const char *name, thaw_error *error);

/* Says so if the caller is about to wait for `name`. */
void announce_wait(const char *name);

/* Makes --env, --workdir, --user and --max-output the defaults of a sandbox yet to start. */
void set_sandbox_defaults(void);

/* Each sets cli.sandbox. */
int32_t start_sandbox(thaw_error *error);
int32_t resume_sandbox(thaw_error *error);

/* Saves and ends cli.sandbox, if any. Returns `outcome`, the work's own, if that is a failure. */
int32_t finish_sandbox(int32_t outcome, thaw_error *error);

/* Adds "restored", "timings" and "usage" to cli.result. */
int32_t record_usage(thaw_error *error);

/* The names of the THAW_JAIL_ layers, lowest bit first. Ends with NULL. */
extern const char *const jail_layer_names[];

#endif
