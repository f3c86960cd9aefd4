/* thaw ps, logs, attach and kill. */
#include <signal.h>
#include <string.h>

#include "tools/cli/relay.h"
#include "tools/common/command.h"
#include "tools/common/signals.h"
#include "tools/common/text.h"

struct target {
    uint32_t pid;
    uint32_t signal_number;
    uint32_t flags; /* THAW_EXEC_ */
};
#define OWN(member) struct target, member

static void list_process(void *context, const thaw_process_info *info)
{
    struct invocation *cli = context;
    json_t *argv = json_array();
    for (size_t i = 0; info->argv && info->argv[i]; i++)
        json_array_append_new(argv, json_from_text(info->argv[i]));
    json_array_append_new(cli->result,
                          json_pack("{s:I, s:b, s:b, s:o, s:o}", "pid", (json_int_t)info->pid,
                                    "running", info->running, "tty", info->flags & THAW_EXEC_PTY,
                                    "argv", argv, "workdir", json_from_text(info->workdir)));
    if (cli->json)
        return;
    printf("%-8u%-8s", info->pid, info->running ? "running" : "ended");
    for (size_t i = 0; info->argv && info->argv[i]; i++) {
        putchar(' ');
        print_safely(stdout, info->argv[i]);
    }
    putchar('\n');
}

static int32_t ps(struct invocation *cli, thaw_error *error)
{
    TRY(open_sandbox(cli, error));
    if (!cli->json)
        printf("%-8s%-8s %s\n", "PID", "STATE", "COMMAND");
    result_as_list(cli);
    return thaw_process_list(cli->sandbox, list_process, cli, GUEST_TIMEOUT_MS, error);
}

const struct command ps_entry = {
    .name = "ps",
    .usage = "SANDBOX [OPTIONS]",
    .summary = "list a sandbox's background commands",
    .help =
        "Lists the commands that 'thaw exec -d' started. One that has ended stays listed until\n"
        "'thaw attach' has collected its output and status.\n\n"
        "Examples:\n"
        "  thaw ps box",
    .options = {wait_option, json_option},
    .min_operands = 1,
    .max_operands = 1,
    .vm = NAMED_SANDBOX,
    .run = ps,
};

static int32_t read_pid(struct invocation *cli, thaw_error *error)
{
    struct target *own = cli->own;
    if (parse_count(cli->operands.words[1], 1, INT32_MAX, &own->pid, error) != THAW_OK)
        return fail_invalid(error, "'%s' is not a pid; 'thaw ps %s' lists them",
                            cli->operands.words[1], cli->name);
    return THAW_OK;
}

static void print_output(void *unused, const thaw_process_event *output)
{
    (void)unused;
    FILE *stream = output->type == THAW_PROCESS_STDERR ? stderr : stdout;
    fwrite(output->data, 1, output->length, stream);
    fflush(stream);
}

struct log_listing {
    struct invocation *cli;
    int32_t status;
    thaw_error *error;
};

static void print_log_of(void *context, const thaw_process_info *info)
{
    struct log_listing *listing = context;
    struct invocation *cli = listing->cli;
    if (listing->status != THAW_OK || !(info->flags & THAW_EXEC_BACKGROUND))
        return;
    notice(cli, "the output of %u:", info->pid);
    int32_t code = thaw_process_peek(cli->sandbox, info->pid, print_output, NULL, GUEST_TIMEOUT_MS,
                                     listing->error);
    /* Somebody else may have collected it since it was listed. */
    listing->status = code == THAW_E_NOT_FOUND ? THAW_OK : code;
}

static int32_t check_logs(struct invocation *cli, thaw_error *error)
{
    return cli->operands.count > 1 ? read_pid(cli, error) : THAW_OK;
}

static int32_t show_logs(struct invocation *cli, thaw_error *error)
{
    const struct target *own = cli->own;
    struct log_listing listing = {cli, THAW_OK, error};
    TRY(open_sandbox(cli, error));
    if (own->pid)
        return thaw_process_peek(cli->sandbox, own->pid, print_output, NULL, GUEST_TIMEOUT_MS,
                                 error);
    TRY(thaw_process_list(cli->sandbox, print_log_of, &listing, GUEST_TIMEOUT_MS, error));
    return listing.status;
}

const struct command logs_entry = {
    .name = "logs",
    .usage = "SANDBOX [PID] [OPTIONS]",
    .summary = "print the output of background commands",
    .help = "Prints the last 256 KiB of output of one background command, or of each, such as an\n"
            "image's start command. The output is kept, and can be printed again. 'thaw attach'\n"
            "follows a command, and takes what it prints.\n\n"
            "Examples:\n"
            "  thaw logs box\n"
            "  thaw logs box 57 2>&1 | tail",
    .options = {console_option, wait_option},
    .min_operands = 1,
    .max_operands = 2,
    .vm = NAMED_SANDBOX,
    .check = check_logs,
    OWN_STATE(struct target, 0),
    .run = show_logs,
};

static void find_flags(void *context, const thaw_process_info *info)
{
    struct target *own = context;
    if (info->pid == own->pid)
        own->flags |= info->flags;
}

static int32_t attach(struct invocation *cli, thaw_error *error)
{
    struct target *own = cli->own;
    thaw_process *process;
    TRY(open_sandbox(cli, error));
    TRY(thaw_process_list(cli->sandbox, find_flags, own, GUEST_TIMEOUT_MS, error));
    TRY(thaw_process_attach(cli->sandbox, own->pid, GUEST_TIMEOUT_MS, &process, error));
    TRY(catch_signals(error));
    return relay_process(cli, process, own->pid, own->flags | THAW_EXEC_BACKGROUND, error);
}

const struct command attach_entry = {
    .name = "attach",
    .usage = "SANDBOX PID [OPTIONS]",
    .summary = "join a background command",
    .help =
        "Prints the output that nobody has seen, follows the command, and ends with its status.\n"
        "Ctrl-C detaches and leaves it running; for a command on a terminal, Ctrl-] does.\n\n"
        "Examples:\n"
        "  pid=$(thaw exec box -d -- make test) && thaw attach box \"$pid\"",
    .options = {SANDBOX_OPTIONS, wait_option, json_option},
    .min_operands = 2,
    .max_operands = 2,
    .vm = NAMED_SANDBOX,
    .check = read_pid,
    OWN_STATE(struct target, 0),
    .run = attach,
};

static const struct flag signal_option[] = {
    {"-s, --signal", "SIGNAL", "a name or a number (default TERM)", AS_SIGNAL(OWN(signal_number))},
    {0},
};

static int32_t send_signal(struct invocation *cli, thaw_error *error)
{
    struct target *own = cli->own;
    TRY(open_sandbox(cli, error));
    return thaw_process_signal(cli->sandbox, own->pid, (int32_t)own->signal_number,
                               GUEST_TIMEOUT_MS, error);
}

const struct command kill_entry = {
    .name = "kill",
    .usage = "SANDBOX PID [OPTIONS]",
    .summary = "signal a background command",
    .help = "Sends a signal to a background command. 'thaw attach' waits for it to end.\n\n"
            "Examples:\n"
            "  thaw kill box 57\n"
            "  thaw kill box 57 --signal KILL",
    .options = {signal_option, wait_option},
    .min_operands = 2,
    .max_operands = 2,
    .vm = NAMED_SANDBOX,
    .check = read_pid,
    OWN_STATE(struct target, .signal_number = SIGTERM),
    .run = send_signal,
};
