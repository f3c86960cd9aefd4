/* thaw run, create, exec, shell and usage. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/figures.h"
#include "tools/cli/relay.h"
#include "tools/common/command.h"
#include "tools/common/signals.h"
#include "tools/common/text.h"

struct exec_state {
    uint32_t exec_flags;
};
#define OWN(member) struct exec_state, member

static const struct flag terminal_option[] = {
    {"-t, --tty", NULL, "run on a terminal", AS_BIT(OWN(exec_flags), THAW_EXEC_PTY)},
    {0},
};

static const struct flag background_options[] = {
    {"-d, --detach", NULL, "start in the background, and print the pid",
     AS_BIT(OWN(exec_flags), THAW_EXEC_BACKGROUND)},
    {"-i, --stdin", NULL, "keep stdin open for 'thaw attach'; without -d it always is",
     AS_BIT(OWN(exec_flags), THAW_EXEC_STDIN)},
    {0},
};

static const struct flag create_options[] = {
    {"--timeout", "TIME", "fail if the start takes longer (default 10m)",
     AS_DURATION(SHARED(machine.timeout_ms))},
    {"--own-agent", NULL, "the kernel runs your agent, which only 'thaw vsock' reaches",
     AS_BIT(SHARED(machine.flags), THAW_SANDBOX_OWN_AGENT)},
    {0},
};

static void pass_on_terminal_type(struct invocation *cli)
{
    for (size_t i = 0; i < cli->env.count; i++) {
        if (starts_with(cli->env.words[i], "TERM="))
            return;
    }
    const char *type = getenv("TERM");
    word_list_add(&cli->env, formatted("TERM=%s", type && *type ? type : "xterm"));
}

static int32_t print_pid(struct invocation *cli, thaw_process *process, thaw_error *error)
{
    thaw_process_event event = {.size = sizeof event};
    int32_t code = thaw_process_read(process, GUEST_TIMEOUT_MS, &event, error);
    /* A signal could end the wait, but must not lose a command whose pid the user has been told. */
    if (code == THAW_OK)
        code = catch_signals(error);
    if (code == THAW_OK && event.type == THAW_PROCESS_ENDED)
        report_command_end(cli, &event);
    else if (code == THAW_OK && cli->json)
        json_object_set_new(cli->result, "pid", json_integer(event.pid));
    else if (code == THAW_OK)
        printf("%u\n", event.pid);
    if (code == THAW_OK && event.type != THAW_PROCESS_ENDED &&
        !thaw_sandbox_is_joined(cli->sandbox))
        notice(cli, "the command runs only while '%s' is in use; 'thaw start %s' keeps it running",
               cli->name, cli->name);
    thaw_process_close(process);
    return code;
}

/* Programs have no blanks in their names, but a line for a shell does. */
static void hint_at_shell(struct invocation *cli)
{
    const char *end = json_string_value(json_object_get(cli->result, "end"));
    bool is_missing = end && strcmp(end, command_end_name(THAW_END_NOT_FOUND)) == 0;
    if (is_missing && !cli->guest_argv[1] && strpbrk(cli->guest_argv[0], " \t\n|;&<>$"))
        notice(cli, "that is one word; to run it as a line of shell, put sh -c before it");
}

static int32_t execute(struct invocation *cli, thaw_error *error)
{
    struct exec_state *own = cli->own;
    bool background = own->exec_flags & THAW_EXEC_BACKGROUND;
    if (own->exec_flags & THAW_EXEC_PTY)
        pass_on_terminal_type(cli);
    thaw_exec_options options = {
        .size = sizeof options,
        .flags = own->exec_flags | (background ? 0 : THAW_EXEC_STDIN),
        .argv = (const char *const *)cli->guest_argv,
        .env = cli->env.words,
        .workdir = cli->workdir,
        .user = cli->user,
        .timeout_ms = cli->timeout_ms,
        .max_output_bytes = cli->max_output_bytes,
    };
    if (own->exec_flags & THAW_EXEC_PTY)
        get_terminal_size(&options.rows, &options.columns);

    thaw_process *process;
    if (background) {
        TRY(thaw_process_start(cli->sandbox, &options, &process, error));
        TRY(print_pid(cli, process, error));
    } else {
        TRY(catch_signals(error));
        TRY(thaw_process_start(cli->sandbox, &options, &process, error));
        TRY(relay_process(cli, process, 0, options.flags, error));
    }
    hint_at_shell(cli);
    /* The command's result stands even if the guest has ended since. */
    if (cli->json)
        record_usage(cli, NULL);
    return THAW_OK;
}

static int32_t run(struct invocation *cli, thaw_error *error)
{
    TRY(open_sandbox(cli, error));
    return execute(cli, error);
}

const struct command run_entry = {
    .name = "run",
    .usage = "[OPTIONS] -- COMMAND...",
    .summary = "run one command in a new sandbox, which is then gone",
    .help =
        "Runs COMMAND in a new sandbox, restored from a snapshot, and then discards it. stdin,\n"
        "stdout, stderr, signals and the exit status pass through.\n\n"
        "Examples:\n"
        "  thaw run -- python3 -c 'print(6*7)'\n"
        "  thaw run --memory 2G --timeout 30s -- python3 - <script.py\n"
        "  thaw run -t -- bash",
    .options = {machine_options, environment_options, user_option, timeout_option, terminal_option,
                SANDBOX_OPTIONS, json_option},
    .takes_command = true,
    .vm = NEW_SANDBOX,
    OWN_STATE(struct exec_state, 0),
    .run = run,
};

static int32_t check_create(struct invocation *cli, thaw_error *error)
{
    cli->name = cli->operands.words[0];
    if (cli->machine.flags & THAW_SANDBOX_OWN_AGENT && !cli->machine.kernel)
        return fail_invalid(error, "--own-agent needs --kernel");
    for (size_t i = 0; cli->machine.disks && cli->machine.disks[i]; i++) {
        if (cli->machine.disks[i]->mode == THAW_DISK_WRITE_THROUGH)
            return fail_invalid(error, "a sandbox with a :rw disk cannot be saved; use 'thaw run'");
    }
    return check_name_is_free(cli, cli->name, error);
}

static int32_t create(struct invocation *cli, thaw_error *error)
{
    set_sandbox_defaults(cli);
    TRY(open_sandbox(cli, error));
    json_object_set_new(cli->result, "name", json_string(cli->name));
    return cli->json ? record_usage(cli, error) : THAW_OK;
}

const struct command create_entry = {
    .name = "create",
    .usage = "SANDBOX [OPTIONS]",
    .summary = "make a sandbox that keeps its memory and files",
    .help =
        "Makes a named sandbox. It keeps its memory, processes and files between commands, and\n"
        "is suspended on disk meanwhile, until 'thaw start'. The environment, directory, user\n"
        "and limits become the defaults of its commands.\n\n"
        "Examples:\n"
        "  thaw create box\n"
        "  thaw create work --mount .:/src:rw --workdir /src --allow pypi.org --publish 8000\n"
        "  thaw create big --from prepared --env MODE=test --max-output 10M",
    .options = {machine_options, environment_options, user_option, create_options, label_option,
                SANDBOX_OPTIONS, json_option},
    .min_operands = 1,
    .max_operands = 1,
    .vm = NEW_SANDBOX,
    .check = check_create,
    .run = create,
};

const struct command exec_entry = {
    .name = "exec",
    .usage = "SANDBOX [OPTIONS] -- COMMAND...",
    .summary = "run a command in a named sandbox",
    .help =
        "Runs COMMAND in SANDBOX. After 'thaw start', any number of commands run side by side.\n"
        "Otherwise they take turns: each resumes the sandbox and suspends it again, also if it\n"
        "fails or is interrupted, and a background command runs only during those turns.\n\n"
        "Examples:\n"
        "  thaw exec box -- sh -c 'echo hello >note'\n"
        "  thaw exec box -t -- bash\n"
        "  thaw exec box -d -- python3 -m http.server",
    .options = {environment_options, user_option, timeout_option, terminal_option,
                background_options, label_option, SANDBOX_OPTIONS, wait_option, json_option},
    .min_operands = 1,
    .max_operands = 1,
    .takes_command = true,
    .vm = NAMED_SANDBOX,
    OWN_STATE(struct exec_state, 0),
    .run = run,
};

static int32_t check_shell(struct invocation *cli, thaw_error *error)
{
    static char *best_shell[] = {"/bin/sh", "-c",
                                 "command -v bash >/dev/null && exec bash; exec /bin/sh", NULL};
    struct exec_state *own = cli->own;
    cli->guest_argv = best_shell;
    if (isatty(STDIN_FILENO))
        own->exec_flags |= THAW_EXEC_PTY;
    if (cli->operands.count == 0)
        return THAW_OK;

    const char *name = cli->operands.words[0];
    thaw_entry entry = {.size = sizeof entry};
    TRY(thaw_store_stat(cli->store, name, &entry, error));
    if (entry.kind == THAW_KIND_SANDBOX) {
        cli->vm = NAMED_SANDBOX;
        cli->name = name;
    } else {
        cli->machine.from = name;
    }
    return THAW_OK;
}

const struct command shell_entry = {
    .name = "shell",
    .usage = "[NAME] [OPTIONS]",
    .summary = "open a shell in a named sandbox, or in a new one",
    .help = "Runs bash, or sh in an image without it. A named sandbox keeps what you do. With an\n"
            "image, a snapshot or no NAME, you get a new sandbox, which is gone afterwards.\n\n"
            "Examples:\n"
            "  thaw shell box\n"
            "  thaw shell --mount .:/src --workdir /src",
    .options = {environment_options, user_option, SANDBOX_OPTIONS, wait_option},
    .max_operands = 1,
    .vm = NEW_SANDBOX,
    .check = check_shell,
    OWN_STATE(struct exec_state, 0),
    .run = run,
};

static int32_t show_usage(struct invocation *cli, thaw_error *error)
{
    TRY(open_sandbox(cli, error));
    TRY(record_usage(cli, error));
    if (!cli->json)
        print_figures(json_object_get(cli->result, "usage"), LIST_ON_ONE_LINE);
    return THAW_OK;
}

const struct command usage_entry = {
    .name = "usage",
    .usage = "SANDBOX [OPTIONS]",
    .summary = "show a sandbox's machine, its cost and its jail",
    .help =
        "Shows the figures of SANDBOX, which count from when it was last resumed. For what one\n"
        "command uses, give --json to run, exec or eval.\n\n"
        "Examples:\n"
        "  thaw usage box",
    .options = {console_option, wait_option, json_option},
    .min_operands = 1,
    .max_operands = 1,
    .vm = NAMED_SANDBOX,
    .run = show_usage,
};
