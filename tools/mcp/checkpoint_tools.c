/*
 * checkpoint and rollback. A checkpoint is a snapshot under a random name, so the names that the
 * model picks never reach the store, and it can touch nothing else there.
 */
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>

#include "tools/mcp/tool.h"

#define MAX_CHECKPOINTS 32
#define START "start"
#define RESET_TIMEOUT_MS (5 * 60 * 1000)

struct checkpoint {
    char name[THAW_NAME_MAX + 1];
    char stored[THAW_NAME_MAX + 1];
};

/* Oldest first. */
static struct checkpoint checkpoints[MAX_CHECKPOINTS];
static size_t count;
/* Not stored where a new sandbox would have the same state. */
static struct checkpoint start;

static struct checkpoint *find(const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(checkpoints[i].name, name) == 0)
            return &checkpoints[i];
    }
    return NULL;
}

static void remove_stored(struct invocation *cli, const struct checkpoint *old)
{
    thaw_error error;
    if (thaw_store_remove(cli->store, old->stored, 0, &error) != THAW_OK)
        notice(cli, "%s", error.message);
}

static void drop(struct invocation *cli, struct checkpoint *old)
{
    remove_stored(cli, old);
    memmove(old, old + 1, (size_t)(&checkpoints[--count] - old) * sizeof *old);
}

void remove_checkpoints(struct invocation *cli)
{
    while (count)
        drop(cli, &checkpoints[count - 1]);
    if (*start.stored)
        remove_stored(cli, &start);
}

static int32_t choose_random_name(struct checkpoint *new, thaw_error *error)
{
    uint64_t unique;
    if (getrandom(&unique, sizeof unique, 0) != sizeof unique)
        return fail_system(error, "cannot get random bytes");
    snprintf(new->stored, sizeof new->stored, "mcp-%016" PRIx64, unique);
    return THAW_OK;
}

/*
 * Clients often kill their servers. With one name for each sandbox, what that leaves is reused. A
 * started sandbox may have several servers at once.
 */
static int32_t choose_start_name(struct invocation *cli, struct checkpoint *new, thaw_error *error)
{
    if (!cli->name || is_held_by_others(cli) ||
        snprintf(new->stored, sizeof new->stored, "mcp-start-%s", cli->name) > THAW_NAME_MAX)
        return choose_random_name(new, error);
    thaw_entry left = {.size = sizeof left};
    if (thaw_store_stat(cli->store, new->stored, &left, NULL) != THAW_OK)
        return THAW_OK;
    if (left.kind != THAW_KIND_SNAPSHOT)
        return choose_random_name(new, error);
    return thaw_store_remove(cli->store, new->stored, 0, error);
}

/* After a crash, a named sandbox comes back as last saved, and not as the session found it. */
static bool source_can_change(struct invocation *cli)
{
    const char *source = cli->name ?: cli->machine.from;
    thaw_entry entry = {.size = sizeof entry};
    return source && thaw_store_stat(cli->store, source, &entry, NULL) == THAW_OK &&
           entry.kind == THAW_KIND_SANDBOX;
}

int32_t preserve_start(struct invocation *cli, thaw_error *error)
{
    if (*start.stored || !source_can_change(cli))
        return THAW_OK;
    struct checkpoint new = {.name = START};
    TRY(choose_start_name(cli, &new, error));
    TRY(thaw_sandbox_snapshot(cli->sandbox, new.stored, SAVE_TIMEOUT, error));
    start = new;
    return THAW_OK;
}

static int32_t checkpoint(struct invocation *cli, const json_t *arguments, struct reply *reply,
                          thaw_error *error)
{
    static unsigned made;
    struct checkpoint new;
    const char *name = text_argument(arguments, "name");
    if (name && (strlen(name) > THAW_NAME_MAX || strcmp(name, START) == 0))
        return fail_invalid(error, "a name has at most %d bytes, and '" START "' is taken",
                            THAW_NAME_MAX);
    if (name && *name)
        snprintf(new.name, sizeof new.name, "%s", name);
    else
        snprintf(new.name, sizeof new.name, "checkpoint-%u", ++made);
    struct checkpoint *old = find(new.name);
    if (!old && count == MAX_CHECKPOINTS)
        return fail(error, THAW_E_LIMIT, "there are %d checkpoints; reuse a name, such as '%s'",
                    MAX_CHECKPOINTS, checkpoints[0].name);

    TRY(choose_random_name(&new, error));
    TRY(thaw_sandbox_snapshot(cli->sandbox, new.stored, SAVE_TIMEOUT, error));
    if (old)
        drop(cli, old);
    checkpoints[count++] = new;
    reply_note(reply, "saved as '%s'", new.name);
    return THAW_OK;
}

const struct tool checkpoint_tool = {
    .name = "checkpoint",
    .description = "Saves the whole sandbox for rollback: files, processes and Python's variables.",
    .parameters = {{"name", PARAMETER_TEXT, false, "Replaces a checkpoint of the same name."}},
    .run = checkpoint,
};

/* A guest that has ended gets a new monitor, unless that would renew the operator's --lifetime. */
static int32_t revive(struct invocation *cli, thaw_error *error)
{
    thaw_sandbox *ended = cli->sandbox;
    int32_t code = thaw_sandbox_check(ended, error);
    if (code == THAW_OK || cli->machine.lifetime_ms)
        return code;
    thaw_sandbox_kill(ended);
    code = open_sandbox(cli, error);
    if (cli->sandbox != ended)
        thaw_sandbox_destroy(ended);
    return code;
}

static int32_t rollback(struct invocation *cli, const json_t *arguments, struct reply *reply,
                        thaw_error *error)
{
    const char *name = text_argument(arguments, "name");
    if (!name || !*name)
        name = count ? checkpoints[count - 1].name : START;
    const struct checkpoint *target = strcmp(name, START) == 0 ? &start : find(name);
    if (!target) {
        for (size_t i = 0; i < count; i++)
            reply_note(reply, "there is '%s'", checkpoints[i].name);
        return fail(error, THAW_E_NOT_FOUND, "there is no checkpoint '%s'", name);
    }
    TRY(revive(cli, error));
    const char *snapshot = *target->stored ? target->stored : NULL;
    TRY(thaw_sandbox_reset(cli->sandbox, snapshot, RESET_TIMEOUT_MS, error));
    reply_note(reply, "rolled back to '%s'", name);
    return THAW_OK;
}

const struct tool rollback_tool = {
    .name = "rollback",
    .description = "Returns the whole sandbox to a checkpoint, also after it has crashed. What "
                   "happened since is lost, but every checkpoint stays.",
    .parameters = {{"name", PARAMETER_TEXT, false,
                    "By default the newest checkpoint. '" START "' is the session's beginning."}},
    .run = rollback,
};
