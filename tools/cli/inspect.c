/* thaw inspect. */
#include <stdio.h>
#include <string.h>

#include "tools/cli/figures.h"
#include "tools/cli/list.h"
#include "tools/common/text.h"

static json_t *describe_value(const thaw_setting *setting)
{
    if (setting->text)
        return json_from_text(setting->text);
    if (!setting->words)
        return json_integer((json_int_t)setting->number);
    json_t *words = json_array();
    for (size_t i = 0; setting->words[i]; i++)
        json_array_append_new(words, json_from_text(setting->words[i]));
    return words;
}

static void record_setting(void *result, const thaw_setting *setting)
{
    json_object_set_new(result, setting->name, describe_value(setting));
}

static int32_t inspect(struct invocation *cli, thaw_error *error)
{
    const char *name = cli->operands.words[0];
    thaw_entry entry = {.size = sizeof entry};
    TRY(thaw_store_stat(cli->store, name, &entry, error));
    json_object_update_new(cli->result, describe_entry(cli, &entry));
    TRY(thaw_store_settings(cli->store, name, record_setting, cli->result, cli->wait_ms, error));
    if (!cli->json)
        print_figures(cli->result, LINE_FOR_EACH_ITEM);
    return THAW_OK;
}

const struct command inspect_entry = {
    .name = "inspect",
    .usage = "NAME [OPTIONS]",
    .summary = "show a name's machine, settings, network rules and mounts",
    .help =
        "Shows all that is stored with NAME: its machine, the defaults of its commands, and its\n"
        "limits, labels, network rules and mounts. The values of secrets are never stored.\n\n"
        "Examples:\n"
        "  thaw inspect box\n"
        "  thaw inspect box --json",
    .options = {wait_option, json_option},
    .min_operands = 1,
    .max_operands = 1,
    .run = inspect,
};
