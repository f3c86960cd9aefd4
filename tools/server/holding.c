/* The server's sandboxes as names in the store, and their holders. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/files.h"
#include "base/string_list.h"
#include "tools/server/fleet.h"

#define DRAFT_SUFFIX ".draft"

int32_t holding_start(const char *id, const json_t *network, thaw_sandbox **sandbox,
                      thaw_error *error)
{
    AUTO_PLAN struct network_plan plan = network ? network_plan(network) : (struct network_plan){0};
    AUTO_FREE char *log =
        server.audit_folder ? formatted("%s/%s.jsonl", server.audit_folder, id) : NULL;
    thaw_audit_options audit = {.size = sizeof audit, .path = log};
    thaw_sandbox_options options = {.size = sizeof options,
                                    .timeout_ms = GUEST_TIMEOUT_MS,
                                    .required_jail = server.required_jail,
                                    .network = network ? &plan.options : NULL,
                                    .audit = log ? &audit : NULL};
    thaw_holder_options holder = {.size = sizeof holder, .sandbox = &options};
    struct stored_name name = stored_name(id);
    int32_t status = thaw_store_start(server.store, name.text, &holder, error);
    if (status == THAW_OK)
        return thaw_sandbox_join(server.store, name.text, GUEST_TIMEOUT_MS, sandbox, error);
    /* The operator has started it. Opening it gives it the client's rules. */
    options.audit = NULL;
    return status == THAW_E_EXISTS
               ? thaw_sandbox_open(server.store, name.text, &options, sandbox, error)
               : status;
}

static char *draft_path(const char *id)
{
    return formatted("%s/%s" DRAFT_SUFFIX, server.folder, id);
}

void draft_finish(const char *id)
{
    AUTO_FREE char *path = draft_path(id);
    unlink(path);
}

void holding_discard(const char *id)
{
    thaw_store_stop(server.store, stored_name(id).text, THAW_STOP_DISCARD, GUEST_TIMEOUT_MS, NULL);
}

int32_t holding_remove(const char *id, thaw_error *error)
{
    struct stored_name name = stored_name(id);
    holding_discard(id);
    int32_t status = thaw_store_remove(server.store, name.text, GUEST_TIMEOUT_MS, error);
    if (status != THAW_E_NOT_FOUND)
        TRY(status);
    profile_remove(id);
    draft_finish(id);
    return THAW_OK;
}

static int32_t mark_as_draft(const char *id, thaw_error *error)
{
    AUTO_FREE char *path = draft_path(id);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return fd < 0 ? fail_system(error, "cannot write %s", path) : THAW_OK;
}

int32_t draft_create(const char *id, const thaw_sandbox_options *options, thaw_error *error)
{
    thaw_sandbox *sandbox;
    TRY(mark_as_draft(id, error));
    TRY(thaw_sandbox_create(server.store, options, &sandbox, error));
    int32_t status = thaw_sandbox_suspend(sandbox, stored_name(id).text, SAVE_TIMEOUT_MS, error);
    thaw_sandbox_destroy(sandbox);
    return status;
}

int32_t draft_fork(const char *id, const char *original, thaw_error *error)
{
    TRY(mark_as_draft(id, error));
    return thaw_store_fork(server.store, stored_name(original).text, stored_name(id).text,
                           SAVE_TIMEOUT_MS, error);
}

void drafts_sweep(void)
{
    AUTO_STRINGS char **names = list_directory(AT_FDCWD, server.folder);
    for (char **name = names; name && *name; name++) {
        thaw_error error;
        char *id = *name;
        if (strcspn(id, ".") != ID_LENGTH || strcmp(id + ID_LENGTH, DRAFT_SUFFIX) != 0)
            continue;
        id[ID_LENGTH] = '\0';
        if (profile_exists(id))
            draft_finish(id);
        else if (holding_remove(id, &error) != THAW_OK)
            server_notice("cannot remove the unused sandbox %s: %s", id, error.message);
    }
}
