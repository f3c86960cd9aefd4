/* thaw df and prune. */
#include <stdio.h>

#include "tools/cli/list.h"
#include "tools/common/text.h"

struct report {
    struct invocation *cli;
    int name_width;
    json_t *names;
};

static json_t *describe_space(const thaw_space *space)
{
    return json_pack("{s:I, s:I, s:I, s:I}", "used_bytes", (json_int_t)space->used_bytes,
                     "own_bytes", (json_int_t)space->own_bytes, "templates",
                     (json_int_t)space->templates, "prunable_bytes",
                     (json_int_t)space->prunable_bytes);
}

static void show_name(void *context, const thaw_entry *entry)
{
    const struct report *report = context;
    thaw_space space = {.size = sizeof space};
    if (thaw_store_space(report->cli->store, entry->name, &space, NULL) != THAW_OK)
        return; /* it has just been removed */
    json_t *record = describe_space(&space);
    json_object_set_new(record, "name", json_string(entry->name));
    json_object_set_new(record, "kind", json_string(kind_name(entry->kind)));
    json_array_append_new(report->names, record);
    if (report->cli->json)
        return;
    printf("%-*s  %-8s  %6s  %6s", report->name_width, entry->name, kind_name(entry->kind),
           size_text(space.used_bytes).text, size_text(space.own_bytes).text);
    if (space.templates)
        printf("  %u, using %s", space.templates, size_text(space.prunable_bytes).text);
    putchar('\n');
}

static int32_t show_space(struct invocation *cli, thaw_error *error)
{
    thaw_space total = {.size = sizeof total};
    struct report report = {.cli = cli, .names = json_array()};
    json_object_set_new(cli->result, "names", report.names);
    TRY(measure_names(cli, &report.name_width, error));
    if (!cli->json)
        printf("%-*s  KIND        USES   FREES  TEMPLATES\n", report.name_width, "NAME");
    TRY(thaw_store_list(cli->store, show_name, &report, error));
    TRY(thaw_store_space(cli->store, NULL, &total, error));
    json_object_set_new(cli->result, "total", describe_space(&total));
    if (!cli->json)
        printf("\nThe store uses %s, of which 'thaw prune' would free %s.\n",
               size_text(total.used_bytes).text, size_text(total.prunable_bytes).text);
    return THAW_OK;
}

const struct command df_entry = {
    .name = "df",
    .usage = "[OPTIONS]",
    .summary = "show the store's room on disk, and what each removal would free",
    .help = "Names share what they have in common. USES is all that a name needs, and FREES is\n"
            "what 'thaw rm' would give back. Both include an image's templates. The last line is\n"
            "the true total.\n\n"
            "Examples:\n"
            "  thaw df",
    .options = {json_option},
    .run = show_space,
};

static int32_t prune(struct invocation *cli, thaw_error *error)
{
    thaw_space before = {.size = sizeof before};
    thaw_space after = {.size = sizeof after};
    TRY(thaw_store_space(cli->store, NULL, &before, error));
    TRY(thaw_store_prune(cli->store, error));
    TRY(thaw_store_space(cli->store, NULL, &after, error));
    uint64_t freed = before.used_bytes - MIN(after.used_bytes, before.used_bytes);
    json_object_set_new(cli->result, "templates", json_integer(before.templates));
    json_object_set_new(cli->result, "freed_bytes", json_integer((json_int_t)freed));
    if (!cli->json)
        printf("Removed %u template%s, and freed %s.\n", before.templates,
               before.templates == 1 ? "" : "s", size_text(freed).text);
    return THAW_OK;
}

const struct command prune_entry = {
    .name = "prune",
    .usage = "[OPTIONS]",
    .summary = "free the room of templates and of interrupted work",
    .help = "Removes every template, and the files that killed commands have left. No image,\n"
            "snapshot or sandbox is touched. The next start from an image boots it once more.\n\n"
            "Examples:\n"
            "  thaw prune",
    .options = {json_option},
    .run = prune,
};
