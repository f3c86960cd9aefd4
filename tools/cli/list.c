/* The commands that report on the store: thaw ls, image ls, verify and label. */
#include "tools/cli/list.h"

#include <stdio.h>
#include <string.h>

#include "tools/cli/holder.h"
#include "tools/common/text.h"

const char *kind_name(uint32_t kind)
{
    static const char *const names[] = {"unknown", "image", "snapshot", "sandbox"};
    return names[kind <= THAW_KIND_SANDBOX ? kind : 0];
}

static const struct {
    const char *name;
    const char *remark;
} damages[] = {
    [THAW_DAMAGE_NONE] = {"none", ""},
    [THAW_DAMAGE_HOST] = {"host", "  damaged: this host cannot restore it; see 'thaw reboot'"},
    [THAW_DAMAGE_MEMORY] = {"memory", "  damaged memory; see 'thaw reboot'"},
    [THAW_DAMAGE_DISK] = {"disk", "  damaged disk"},
    [THAW_DAMAGE_STATE] = {"state", "damaged"},
};

struct table {
    struct invocation *cli;
    bool only_images;
    int name_width;
};

static void widen(void *context, const thaw_entry *entry)
{
    int *width = context;
    *width = MAX(*width, (int)strlen(entry->name));
}

int32_t measure_names(struct invocation *cli, int *width, thaw_error *error)
{
    *width = (int)strlen("NAME");
    return thaw_store_list(cli->store, widen, width, error);
}

static void print_entry(const struct table *table, const thaw_entry *entry)
{
    printf("%-*s  %-8s  ", table->name_width, entry->name, kind_name(entry->kind));
    if (entry->damage == THAW_DAMAGE_STATE) {
        puts(damages[entry->damage].remark);
        return;
    }
    if (entry->cpus)
        printf("%4u  %6s", entry->cpus, size_text(entry->memory_bytes).text);
    else
        printf("%4s  %6s", "-", "-");
    printf("  %6s  %6s  %s", size_text(entry->disk_bytes).text, size_text(entry->stored_bytes).text,
           entry->saved_at ? date_text(entry->saved_at).text : "-");
    print_run_state(table->cli, entry);
    puts(damages[entry->damage].remark);
}

json_t *describe_entry(struct invocation *cli, const thaw_entry *entry)
{
    json_t *record = json_pack(
        "{s:s, s:s, s:b, s:b, s:s, s:I, s:I, s:I, s:I, s:I}", "name", entry->name, "kind",
        kind_name(entry->kind), "in_use", entry->in_use, "damaged", entry->damaged, "damage",
        damages[entry->damage].name, "cpus", (json_int_t)entry->cpus, "memory_bytes",
        (json_int_t)entry->memory_bytes, "disk_bytes", (json_int_t)entry->disk_bytes,
        "stored_bytes", (json_int_t)entry->stored_bytes, "saved_at", (json_int_t)entry->saved_at);
    record_run_state(cli, entry, record);
    return record;
}

static void show_entry(void *context, const thaw_entry *entry)
{
    const struct table *table = context;
    if (table->only_images && entry->kind != THAW_KIND_IMAGE)
        return;
    if (table->cli->json)
        json_array_append_new(table->cli->result, describe_entry(table->cli, entry));
    else
        print_entry(table, entry);
}

static int32_t show_table(struct table *table, thaw_error *error)
{
    struct invocation *cli = table->cli;
    if (cli->json) {
        result_as_list(cli);
    } else {
        TRY(measure_names(cli, &table->name_width, error));
        printf("%-*s  KIND      CPUS  MEMORY    DISK  STORED  SAVED\n", table->name_width, "NAME");
    }
    return thaw_store_list(cli->store, show_entry, table, error);
}

static int32_t list_names(struct invocation *cli, thaw_error *error)
{
    return show_table(&(struct table){.cli = cli}, error);
}

static int32_t list_images(struct invocation *cli, thaw_error *error)
{
    return show_table(&(struct table){.cli = cli, .only_images = true}, error);
}

const struct command image_ls_entry = {
    .name = "image ls",
    .usage = "[OPTIONS]",
    .summary = "list the images",
    .help = "Lists the stored images, as 'thaw ls' lists every name.\n\n"
            "Examples:\n"
            "  thaw image ls",
    .options = {json_option},
    .run = list_images,
};

const struct command ls_entry = {
    .name = "ls",
    .usage = "[OPTIONS]",
    .summary = "list images, snapshots and sandboxes",
    .help =
        "Lists every stored name. STORED counts the layers that it shares with others too, so\n"
        "the column adds up to more than the store holds. 'thaw df' has the true figures.\n"
        "A started sandbox also shows its uptime, the memory that it alone uses, and its ports.\n\n"
        "Examples:\n"
        "  thaw ls --json",
    .options = {json_option},
    .visits_every_name = true,
    .run = list_names,
};

static void print_verification(void *unused, const thaw_verification *found)
{
    (void)unused;
    printf("%s: ", found->name);
    if (found->damage != THAW_DAMAGE_NONE)
        puts(found->problem);
    else if (found->unchecked_layers == 0)
        printf("ok, %s checked\n", size_text(found->checked_bytes).text);
    else
        printf("%s checked; %u older layer%s no checksums\n", size_text(found->checked_bytes).text,
               found->unchecked_layers, found->unchecked_layers == 1 ? " has" : "s have");
    fflush(stdout);
}

static void record_verification(void *list, const thaw_verification *found)
{
    json_array_append_new(list, json_pack("{s:s, s:s, s:o, s:I, s:I}", "name", found->name,
                                          "damage", damages[found->damage].name, "problem",
                                          json_from_text(found->problem), "checked_bytes",
                                          (json_int_t)found->checked_bytes, "unchecked_layers",
                                          (json_int_t)found->unchecked_layers));
}

static void announce_wait_for(void *context, const thaw_entry *entry)
{
    struct invocation *cli = context;
    announce_wait(cli, entry->name);
}

static int32_t verify(struct invocation *cli, thaw_error *error)
{
    const char **names = cli->operands.words;
    thaw_entry entry = {.size = sizeof entry};
    if (!names)
        TRY(thaw_store_list(cli->store, announce_wait_for, cli, error));
    for (size_t i = 0; names && names[i]; i++) {
        TRY(thaw_store_stat(cli->store, names[i], &entry, error));
        announce_wait(cli, names[i]);
    }
    int32_t code =
        thaw_store_verify(cli->store, names, cli->json ? record_verification : print_verification,
                          cli->json ? result_as_list(cli) : NULL, cli->wait_ms, error);
    if (code != THAW_E_CORRUPT)
        return code;
    cli->status = STATUS_FAILED;
    return THAW_OK;
}

const struct command verify_entry = {
    .name = "verify",
    .usage = "[NAME...] [OPTIONS]",
    .summary = "check stored memory and disks against their checksums",
    .help = "Reads all that each NAME holds, or the whole store, and prints a line for each name.\n"
            "The status is 1 if any is damaged. From then on 'thaw ls' shows that, and damaged\n"
            "memory is no longer restored.\n\n"
            "Examples:\n"
            "  thaw verify\n"
            "  thaw verify box prepared --json",
    .options = {wait_option, json_option},
    .max_operands = UNLIMITED,
    .visits_every_name = true,
    .run = verify,
};

static int32_t show_label(struct invocation *cli, thaw_error *error)
{
    char *text;
    TRY(thaw_store_label(cli->store, cli->operands.words[0], cli->operands.words[1], &text, error));
    puts(text);
    thaw_free(text);
    return THAW_OK;
}

const struct command label_entry = {
    .name = "label",
    .usage = "NAME KEY",
    .summary = "print a note that --label stored",
    .help = "Prints the text that was stored under KEY.\n\n"
            "Examples:\n"
            "  thaw create job --label owner=nightly && thaw label job owner",
    .min_operands = 2,
    .max_operands = 2,
    .run = show_label,
};
