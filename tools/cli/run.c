/* thaw run, create, exec and usage. */
#include <stdlib.h>
#include <string.h>

#include "tools/cli/relay.h"
#include "tools/common/command.h"
#include "tools/common/signals.h"
#include "tools/common/text.h"

static uint32_t exec_flags;

static const struct flag terminal_option[] = {
    {"-t, --tty", NULL, "run on a terminal", AS_BIT(exec_flags, THAW_EXEC_PTY)},
    {0},
};

static const struct flag background_options[] = {
    {"-d, --detach", NULL, "start in the background, and print the pid",
     AS_BIT(exec_flags, THAW_EXEC_BACKGROUND)},
    {"-i, --stdin", NULL, "keep stdin open for 'thaw attach'; without -d it always is",
     AS_BIT(exec_flags, THAW_EXEC_STDIN)},
    {0},
};

static const struct flag create_options[] = {
    {"--timeout", "TIME", "fail if the start takes longer (default 10m)",
     AS_DURATION(cli.machine.timeout_ms)},
    {"--own-agent", NULL, "the kernel runs your agent, which only 'thaw vsock' reaches",
     AS_BIT(cli.machine.flags, THAW_SANDBOX_OWN_AGENT)},
    {0},
};

static void pass_on_terminal_type(void)
{
    for (size_t i = 0; i < cli.env.count; i++) {
        if (strncmp(cli.env.words[i], "TERM=", strlen("TERM=")) == 0)
            return;
    }
    static char pair[128];
    const char *type = getenv("TERM");
    snprintf(pair, sizeof pair, "TERM=%s", type && *type ? type : "xterm");
    word_list_add(&cli.env, pair);
}

static int32_t print_pid(thaw_process *process, thaw_error *error)
{
    thaw_process_event event = {.size = sizeof event};
    int32_t code = thaw_process_read(process, GUEST_TIMEOUT_MS, &event, error);
    /* A signal could end the wait, but must not lose a command whose pid the user has been told. */
    if (code == THAW_OK)
        code = catch_signals(error);
    if (code == THAW_OK && event.type == THAW_PROCESS_ENDED)
        report_command_end(&event);
    else if (code == THAW_OK && cli.json)
        json_object_set_new(cli.result, "pid", json_integer(event.pid));
    else if (code == THAW_OK)
        printf("%u\n", event.pid);
    thaw_process_close(process);
    return code;
}

static int32_t execute(thaw_error *error)
{
    bool background = exec_flags & THAW_EXEC_BACKGROUND;
    if (exec_flags & THAW_EXEC_PTY)
        pass_on_terminal_type();
    thaw_exec_options options = {
        .size = sizeof options,
        .flags = exec_flags | (background ? 0 : THAW_EXEC_STDIN),
        .argv = (const char *const *)cli.guest_argv,
        .env = cli.env.words,
        .workdir = cli.workdir,
        .user = cli.user,
        .timeout_ms = cli.timeout_ms,
        .max_output_bytes = cli.max_output_bytes,
    };
    if (exec_flags & THAW_EXEC_PTY)
        get_terminal_size(&options.rows, &options.columns);

    thaw_process *process;
    if (background) {
        CLI_TRY(thaw_process_start(cli.sandbox, &options, &process, error));
        CLI_TRY(print_pid(process, error));
    } else {
        CLI_TRY(catch_signals(error));
        CLI_TRY(thaw_process_start(cli.sandbox, &options, &process, error));
        CLI_TRY(relay_process(process, 0, options.flags, error));
    }
    /* The command's result stands even if the guest has ended since. */
    if (cli.json)
        record_usage(NULL);
    return THAW_OK;
}

static int32_t run(thaw_error *error)
{
    CLI_TRY(start_sandbox(error));
    return execute(error);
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
    .run = run,
};

static int32_t check_create(thaw_error *error)
{
    cli.name = cli.operands.words[0];
    if (cli.machine.flags & THAW_SANDBOX_OWN_AGENT && !cli.machine.kernel)
        return cli_refuse(error, "--own-agent needs --kernel");
    for (size_t i = 0; cli.machine.disks && cli.machine.disks[i]; i++) {
        if (cli.machine.disks[i]->mode == THAW_DISK_WRITE_THROUGH)
            return cli_refuse(error, "a sandbox with a :rw disk cannot be saved; use 'thaw run'");
    }
    return check_name_is_free(cli.name, error);
}

static int32_t create(thaw_error *error)
{
    set_sandbox_defaults();
    CLI_TRY(start_sandbox(error));
    json_object_set_new(cli.result, "name", json_string(cli.name));
    return cli.json ? record_usage(error) : THAW_OK;
}

const struct command create_entry = {
    .name = "create",
    .usage = "SANDBOX [OPTIONS]",
    .summary = "make a sandbox that keeps its memory and files",
    .help =
        "Makes a named sandbox. It keeps its memory, processes and files between commands, and\n"
        "is suspended on disk meanwhile. The environment, directory, user and limits become\n"
        "the defaults of its commands.\n\n"
        "Examples:\n"
        "  thaw create box\n"
        "  thaw create big --from prepared --env MODE=test --max-output 10M",
    .options = {machine_options, environment_options, user_option, create_options, label_option,
                SANDBOX_OPTIONS, json_option},
    .min_operands = 1,
    .max_operands = 1,
    .vm = NEW_SANDBOX,
    .check = check_create,
    .run = create,
};

static int32_t exec(thaw_error *error)
{
    CLI_TRY(resume_sandbox(error));
    return execute(error);
}

const struct command exec_entry = {
    .name = "exec",
    .usage = "SANDBOX [OPTIONS] -- COMMAND...",
    .summary = "run a command in a named sandbox",
    .help = "Resumes SANDBOX, runs COMMAND and suspends it again, also if COMMAND fails or is\n"
            "interrupted. Two commands on one sandbox take turns. A background command runs\n"
            "whenever the sandbox is resumed.\n\n"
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
    .run = exec,
};

static void print_figure(const char *name, json_t *value)
{
    printf("%-22s", name);
    if (strstr(name, "_bytes"))
        fputs(size_text((uint64_t)json_integer_value(value)).text, stdout);
    else if (json_is_number(value))
        printf("%.10g", json_number_value(value));
    for (size_t i = 0; i < json_array_size(value); i++)
        printf("%s%s", i ? " " : "", json_string_value(json_array_get(value, i)));
    putchar('\n');
}

static int32_t show_usage(thaw_error *error)
{
    CLI_TRY(resume_sandbox(error));
    CLI_TRY(record_usage(error));
    const char *name;
    json_t *value;
    json_object_foreach (cli.json ? NULL : json_object_get(cli.result, "usage"), name, value)
        print_figure(name, value);
    return THAW_OK;
}

const struct command usage_entry = {
    .name = "usage",
    .usage = "SANDBOX [OPTIONS]",
    .summary = "show a sandbox's machine, its cost and its jail",
    .help = "Resumes SANDBOX and shows its figures, which count from that moment. For what one\n"
            "command uses, give --json to run, exec or eval.\n\n"
            "Examples:\n"
            "  thaw usage box",
    .options = {console_option, wait_option, json_option},
    .min_operands = 1,
    .max_operands = 1,
    .vm = NAMED_SANDBOX,
    .run = show_usage,
};
