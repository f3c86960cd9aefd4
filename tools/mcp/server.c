/* thaw mcp. */
#include <signal.h>
#include <string.h>

#include "tools/common/json_text.h"
#include "tools/common/signals.h"
#include "tools/mcp/protocol.h"
#include "tools/mcp/tool.h"

#define DENIALS_TIMEOUT_MS 10000
#define MAX_DENIALS 10

#define INSTRUCTIONS                                                                               \
    "These tools act in one isolated Linux virtual machine, whose files, processes and Python "    \
    "variables stay between calls. It reaches the user's files and the network only "              \
    "as far as the operator allows. Take a checkpoint before a risky step."

struct mcp_state {
    uint64_t reply_limit;
    struct buffer instructions;
};
#define OWN(member) struct mcp_state, member

static const struct tool *const tools[] = {
    &command_tool,
    &read_background_tool,
    &stop_background_tool,
    &python_tool,
    &read_tool,
    &write_tool,
    &edit_tool,
    &list_tool,
    &search_tool,
    &checkpoint_tool,
    &rollback_tool,
    &changes_tool,
    NULL,
};

static const char *const type_names[] = {
    [PARAMETER_TEXT] = "string",
    [PARAMETER_CONTENT] = "string",
    [PARAMETER_NUMBER] = "number",
    [PARAMETER_SWITCH] = "boolean",
};

static json_t *describe(const struct tool *tool)
{
    json_t *properties = json_object(), *required = json_array();
    for (const struct parameter *one = tool->parameters; one->name; one++) {
        json_object_set_new(properties, one->name,
                            json_pack("{s:s, s:s}", "type", type_names[one->type], "description",
                                      one->description));
        if (one->required)
            json_array_append_new(required, json_string(one->name));
    }
    json_t *schema = json_pack("{s:s, s:o, s:o, s:b}", "type", "object", "properties", properties,
                               "required", required, "additionalProperties", false);
    return json_pack("{s:s, s:s, s:o, s:{s:b}}", "name", tool->name, "description",
                     tool->description, "inputSchema", schema, "annotations", "readOnlyHint",
                     tool->read_only);
}

static int32_t check_value(const struct parameter *parameter, const json_t *value,
                           thaw_error *error)
{
    if (!value || json_is_null(value))
        return parameter->required ? fail_invalid(error, "'%s' is required", parameter->name)
                                   : THAW_OK;
    if (parameter->type == PARAMETER_NUMBER && is_big_number(value))
        return fail_invalid(error, "'%s' is out of range", parameter->name);
    bool fits = parameter->type == PARAMETER_NUMBER   ? json_is_number(value)
                : parameter->type == PARAMETER_SWITCH ? json_is_boolean(value)
                                                      : json_is_string(value);
    if (!fits)
        return fail_invalid(error, "'%s' must be a %s", parameter->name,
                            type_names[parameter->type]);
    if (json_number_value(value) < 0)
        return fail_invalid(error, "'%s' must not be negative", parameter->name);
    if (parameter->type == PARAMETER_TEXT &&
        strlen(json_string_value(value)) != json_string_length(value))
        return fail_invalid(error, "'%s' must not hold a NUL character", parameter->name);
    return THAW_OK;
}

static int32_t check_arguments(const struct tool *tool, json_t *arguments, thaw_error *error)
{
    const char *name;
    json_t *value;
    json_object_foreach (arguments, name, value) {
        const struct parameter *one = tool->parameters;
        while (one->name && strcmp(one->name, name) != 0)
            one++;
        if (!one->name)
            return fail_invalid(error, "%s has no argument '%s'", tool->name, name);
    }
    for (const struct parameter *one = tool->parameters; one->name; one++)
        TRY(check_value(one, json_object_get(arguments, one->name), error));
    return THAW_OK;
}

static int32_t use_tool(struct invocation *cli, const json_t *call, struct reply *reply,
                        thaw_error *error)
{
    const struct tool *const *tool = tools;
    while (strcmp((*tool)->name, text_argument(call, "name")) != 0)
        tool++;
    json_t *arguments = json_object_get(call, "arguments");
    TRY(check_arguments(*tool, arguments, error));
    if (!(*tool)->read_only && *tool != &rollback_tool)
        TRY(preserve_start(cli, error));
    start_deadline(cli);
    TRY((*tool)->run(cli, arguments, reply, error));
    /* Clients are quick to kill their servers, so the work is stored now. */
    if (cli->name && !(*tool)->read_only && !is_held_by_others(cli))
        return thaw_sandbox_save(cli->sandbox, NULL, SAVE_TIMEOUT, error);
    return THAW_OK;
}

/* A refused connection looks like any other failure, so the model is told of the rule behind it. */
static void note_denials(struct invocation *cli, struct reply *reply)
{
    char *text;
    if (thaw_network_denials(cli->sandbox, DENIALS_TIMEOUT_MS, &text, NULL) != THAW_OK)
        return;
    char *rest = text;
    for (int count = 0; rest && *rest && count < MAX_DENIALS; count++)
        reply_note(reply, "%s", strsep(&rest, "\n"));
    thaw_free(text);
}

static void answer(struct invocation *cli, const json_t *call)
{
    const struct mcp_state *own = cli->own;
    struct reply reply = {.limit = own->reply_limit};
    thaw_error error;
    if (use_tool(cli, call, &reply, &error) != THAW_OK) {
        reply.is_error = true;
        reply_note(&reply, "%s", error.message);
        if (thaw_sandbox_check(cli->sandbox, NULL) != THAW_OK && !cli->machine.lifetime_ms)
            reply_note(&reply, "the sandbox has ended; rollback brings it back");
    }
    note_denials(cli, &reply);
    json_t *content = reply_finish(&reply);
    mcp_answer(content, reply.is_error);
}

static int32_t serve(struct invocation *cli, thaw_error *error)
{
    json_t *list = json_array();
    for (size_t i = 0; tools[i]; i++) {
        if (tools[i] != &changes_tool || has_overlay(cli))
            json_array_append_new(list, describe(tools[i]));
    }
    struct mcp_state *own = cli->own;
    buffer_print(&own->instructions, INSTRUCTIONS);
    describe_mounts(cli, &own->instructions);
    TRY(mcp_listen(list, buffer_text(&own->instructions), error));

    set_sandbox_defaults(cli);
    TRY(hold_for_session(cli, error));
    TRY(open_sandbox(cli, error));
    TRY(catch_signals(error));
    signal(SIGWINCH, SIG_DFL);
    for (const json_t *call; (call = mcp_next_call());)
        answer(cli, call);
    remove_checkpoints(cli);
    cli->status = mcp_stop_signal() ? STATUS_SIGNALED + mcp_stop_signal() : 0;
    return end_holding(cli, error);
}

static int32_t choose_sandbox(struct invocation *cli, thaw_error *error)
{
    const thaw_sandbox_options *asked = &cli->machine;
    if (cli->operands.count == 0)
        return THAW_OK;
    cli->vm = NAMED_SANDBOX;
    cli->name = cli->operands.words[0];
    if (asked->from || asked->flags || asked->cpus || asked->memory_bytes || asked->disk_bytes ||
        asked->kernel || asked->initrd || asked->kernel_args || asked->disks)
        return fail_invalid(
            error, "'%s' has its machine already; give those options to 'thaw create'", cli->name);
    return THAW_OK;
}

static const struct flag mcp_options[] = {
    {"--timeout", "TIME", "the most for one call (default 1m, and up to 1h on request)",
     AS_DURATION(SHARED(timeout_ms))},
    {"--max-reply", "SIZE", "cut the text of a reply to this (default 32K)",
     AS_SIZE(OWN(reply_limit), 256, 16 * MIB)},
    {0},
};

const struct command mcp_entry = {
    .name = "mcp",
    .usage = "[SANDBOX] [OPTIONS]",
    .summary = "give an agent a sandbox, as an MCP server on stdio",
    .help =
        "Serves tools that run commands and Python, read, edit and search files, and take and\n"
        "restore checkpoints. All act in one new sandbox, or in SANDBOX, which keeps the work,\n"
        "and which 'thaw cp' and 'thaw exec' reach meanwhile.\n"
        "The model cannot widen what these options allow.\n\n"
        "Examples:\n"
        "  thaw mcp --memory 2G --timeout 5m\n"
        "  thaw mcp box",
    .options = {machine_options, environment_options, user_option, mcp_options, SANDBOX_OPTIONS,
                wait_option},
    .max_operands = 1,
    .vm = NEW_SANDBOX,
    .check = choose_sandbox,
    OWN_STATE(struct mcp_state, .reply_limit = 32 * KIB),
    .run = serve,
};
