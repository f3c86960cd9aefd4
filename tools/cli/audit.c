/* thaw audit: a behaviour log as a person reads it. */
#include <stdlib.h>
#include <string.h>

#include "tools/common/profile.h"
#include "tools/common/text.h"

#define ITEMS_SHOWN 25
#define ITEM_WIDTH 160

struct audit_state {
    const char *baseline_path;
    bool shows_all;
};
#define OWN(member) struct audit_state, member

static json_int_t figure(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static void print_item(struct invocation *cli, const char *key, const json_t *item)
{
    struct audit_state *own = cli->own;
    /* One line each, so that a guest's text cannot pass for a line of ours. */
    char *text = allocated(own->shows_all ? strdup(key) : strndup(key, ITEM_WIDTH));
    for (char *c = text; (c = strpbrk(c, "\n\t"));)
        *c = ' ';
    printf("  %6lld  ", figure(item, "count"));
    print_safely(stdout, text);
    printf("%s", strlen(text) < strlen(key) ? "..." : "");
    if (json_object_get(item, "sent"))
        printf("  (sent %s, received %s)", size_text(figure(item, "sent")).text,
               size_text(figure(item, "received")).text);
    printf("\n");
    free(text);
}

/* These are the image's own, and would bury the rest. */
static bool is_system_file(const char *path)
{
    static const char *const trees[] = {"/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/"};
    for (size_t i = 0; i < COUNT_OF(trees); i++) {
        if (strncmp(path, trees[i], strlen(trees[i])) == 0)
            return true;
    }
    return false;
}

static void print_section(struct invocation *cli, const struct profile_section *section,
                          json_t *items)
{
    struct audit_state *own = cli->own;
    const char *key;
    json_t *item;
    size_t shown = 0;
    bool hides_system = !own->baseline_path && strcmp(section->key, "files_opened") == 0;
    printf("\n%s%s\n", section->title, section->from_guest ? " (as the guest reports)" : "");
    json_object_foreach (items, key, item) {
        if (!own->shows_all && (shown == ITEMS_SHOWN || (hides_system && is_system_file(key))))
            continue;
        print_item(cli, key, item);
        shown++;
    }
    if (shown < json_object_size(items))
        printf("          and %zu more, which --all shows\n", json_object_size(items) - shown);
}

static void print_proposal(const char *title, char *options, const char *otherwise)
{
    if (*options || otherwise)
        printf("\n%s\n  %s\n", title, *options ? options : otherwise);
    free(options);
}

static void print_profile(struct invocation *cli, json_t *profile)
{
    struct audit_state *own = cli->own;
    json_int_t sandboxes = figure(profile, "sandboxes");
    long long events = figure(profile, "events");
    printf("%lld event%s of %lld sandbox%s\n", events, events == 1 ? "" : "s", sandboxes,
           sandboxes == 1 ? "" : "es");
    if (figure(profile, "dropped"))
        printf("Incomplete: at least %lld events were dropped.\n", figure(profile, "dropped"));
    if (figure(profile, "guest_silent"))
        printf("Incomplete: the guest stopped reporting its processes and files.\n");
    if (own->baseline_path)
        printf("Only what is new since %s is listed.\n", own->baseline_path);

    bool any = false;
    for (const struct profile_section *section = profile_sections; section->title; section++) {
        json_t *items = json_object_get(profile, section->key);
        if (json_object_size(items) > 0)
            print_section(cli, section, items);
        any |= json_object_size(items) > 0;
    }
    if (own->baseline_path && !any)
        printf("\nNothing is new.\n");
    print_proposal(own->baseline_path ? "To add to the baseline's allow list"
                                      : "The allow list that would have sufficed",
                   profile_allow_options(profile), own->baseline_path ? NULL : "(none)");
    print_proposal("What was denied would also need", profile_denied_options(profile), NULL);
}

static int32_t audit(struct invocation *cli, thaw_error *error)
{
    struct audit_state *own = cli->own;
    json_t *profile, *baseline;
    TRY(profile_read(cli, cli->operands.words[0], &profile, error));
    json_decref(cli->result);
    cli->result = profile;
    if (own->baseline_path) {
        TRY(profile_read(cli, own->baseline_path, &baseline, error));
        profile_subtract(profile, baseline);
        json_decref(baseline);
    }
    if (!cli->json)
        print_profile(cli, profile);
    return THAW_OK;
}

static const struct flag audit_options[] = {
    {"--against", "BASELINE", "list only what this earlier log lacks", AS_TEXT(OWN(baseline_path))},
    {"--all", NULL, "list everything, and cut no line", AS_SWITCH(OWN(shows_all))},
    {0},
};

const struct command audit_entry = {
    .name = "audit",
    .usage = "LOG [OPTIONS]",
    .summary = "show what a sandbox did, and the allow list that it needs",
    .help = "Sums up a log that --audit wrote. LOG may be - for stdin.\n\n"
            "Examples:\n"
            "  thaw run --observe --audit first.jsonl -- pip install flask\n"
            "  thaw audit first.jsonl\n"
            "  thaw audit today.jsonl --against first.jsonl",
    .options = {audit_options, json_option},
    .min_operands = 1,
    .max_operands = 1,
    OWN_STATE(struct audit_state, 0),
    .run = audit,
};
