/* thaw wrap: another's MCP server, in a sandbox. */
#include "tools/cli/relay.h"
#include "tools/cli/wrap_messages.h"
#include "tools/common/network.h"
#include "tools/common/signals.h"

struct wrap {
    struct invocation *cli;
    struct relay_filter filter;
    struct wrap_messages messages;
};

static void log_tool_call(void *context, const char *tool, const char *arguments)
{
    struct wrap *wrap = context;
    thaw_audit_tool_call(wrap->cli->sandbox, tool, arguments, NULL);
}

static void take_input(struct relay_filter *filter, const char *data, size_t length)
{
    struct wrap *wrap = CONTAINER_OF(filter, struct wrap, filter);
    wrap_from_client(&wrap->messages, data, length);
    filter->awaits_output = wrap_awaits_answer(&wrap->messages);
}

static void take_output(struct relay_filter *filter, const char *data, size_t length)
{
    struct wrap *wrap = CONTAINER_OF(filter, struct wrap, filter);
    wrap_from_server(&wrap->messages, data, length);
    filter->awaits_output = wrap_awaits_answer(&wrap->messages);
    /* A server runs for hours, and the reason why a call failed is wanted now. */
    if (filter->to_stdout.length > 0)
        show_denials(wrap->cli, NULL);
}

static int32_t run_server(struct invocation *cli, thaw_error *error)
{
    struct wrap wrap = {
        .cli = cli,
        .filter = {.take_input = take_input, .take_output = take_output},
        .messages = {.to_server = &wrap.filter.to_process,
                     .to_client = &wrap.filter.to_stdout,
                     .to_log = &wrap.filter.to_stderr,
                     .on_tool_call = log_tool_call,
                     .context = &wrap},
    };
    thaw_exec_options options = {
        .size = sizeof options,
        .flags = THAW_EXEC_STDIN,
        .argv = (const char *const *)cli->guest_argv,
        .env = cli->env.words,
        .workdir = cli->workdir,
        .user = cli->user,
        .max_output_bytes = cli->max_output_bytes,
    };
    thaw_process *process;
    TRY(open_sandbox(cli, error));
    TRY(catch_signals(error));
    TRY(thaw_process_start(cli->sandbox, &options, &process, error));
    int32_t code = relay_server(cli, process, &wrap.filter, error);
    wrap_messages_clear(&wrap.messages);
    return code;
}

const struct command wrap_entry = {
    .name = "wrap",
    .usage = "[OPTIONS] -- SERVER...",
    .summary = "run someone else's MCP server in a sandbox",
    .help = "Runs SERVER, which speaks the Model Context Protocol on stdio, in a new sandbox. Put\n"
            "'thaw wrap OPTIONS --' before its command in a client's configuration. It then has\n"
            "only the folders, hosts and secrets that the options give it, and --audit records\n"
            "its tool calls. The sandbox is gone when the client leaves.\n\n"
            "Examples:\n"
            "  thaw wrap --from servers --mount /home/ann/app:/app:rw -- mcp-server-git\n"
            "  thaw wrap --from servers --allow example.com --audit log -- mcp-server-fetch",
    .options = {machine_options, environment_options, user_option, SANDBOX_OPTIONS},
    .takes_command = true,
    .vm = NEW_SANDBOX,
    .run = run_server,
};
