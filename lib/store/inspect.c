/* Shows what is stored with a name, in words that stay the same when the format does not. */
#include <string.h>

#include "base/buffer.h"
#include "base/string_list.h"
#include "lib/store/store.h"

static bool describe_mounts(const char *const *words, char ***mounts)
{
    size_t count = strings_count(words);
    for (size_t i = 0; i + MOUNT_WORDS <= count; i += MOUNT_WORDS) {
        AUTO_BUFFER struct buffer text = {0};
        buffer_print(&text, "%s:%s:%s", words[i + MOUNT_HOST_WORD], words[i + MOUNT_GUEST_WORD],
                     words[i + MOUNT_MODE_WORD]);
        if (text.failed || !strings_add(mounts, buffer_text(&text)))
            return false;
    }
    return true;
}

static int32_t visit_settings(const struct settings *settings, thaw_setting_fn visit, void *context,
                              thaw_error *error)
{
    AUTO_STRINGS char **mounts = NULL;
    if (!describe_mounts(CONST_STRINGS(settings->mounts), &mounts))
        return fail_no_memory(error);
    /* The seed of the gateway's CA is a secret, and is left out. */
    thaw_setting all[] = {
        {.name = "env", .words = CONST_STRINGS(settings->defaults.env)},
        {.name = "workdir", .text = settings->defaults.workdir},
        {.name = "user", .text = settings->defaults.user},
        {.name = "start", .words = CONST_STRINGS(settings->start.argv)},
        {.name = "ready", .words = CONST_STRINGS(settings->start.ready)},
        {.name = "ready_port", .number = settings->start.ready_port},
        {.name = "ready_timeout_ms", .number = settings->start.ready_timeout_ms},
        {.name = "warm", .words = CONST_STRINGS(settings->warm)},
        {.name = "labels", .words = CONST_STRINGS(settings->labels)},
        {.name = "max_output_bytes", .number = settings->defaults.max_output_bytes},
        {.name = "disk_bytes_per_second", .number = settings->disk_bytes_per_second},
        {.name = "lifetime_ms", .number = settings->lifetime_ms},
        {.name = "idle_ms", .number = settings->idle_ms},
        {.name = "cpu_percent", .number = settings->cpu_percent},
        {.name = "required_jail", .number = settings->required_jail},
        {.name = "network", .words = CONST_STRINGS(settings->network_rules)},
        {.name = "mounts", .words = CONST_STRINGS(mounts)},
    };
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        all[i].size = sizeof all[i];
        if (strings_count(all[i].words) > 0 || all[i].text || all[i].number)
            visit(context, &all[i]);
    }
    return THAW_OK;
}

int32_t thaw_store_settings(thaw_store *store, const char *name, thaw_setting_fn visit,
                            void *context, int64_t timeout_ms, thaw_error *error)
{
    AUTO_CLOSE_ENTRY struct entry entry = ENTRY_NONE;
    AUTO_SETTINGS struct settings settings = {0};
    if (name && strcmp(name, DEFAULT_IMAGE) == 0)
        return THAW_OK;
    /* A state file is replaced whole, so only a holder's unsaved changes are worth a wait. */
    TRY(entry_find(store, name, &entry, error));
    if (holder_run_state(entry.directory) == THAW_RUN_STARTED) {
        entry_close(&entry);
        TRY(entry_borrow(store, name, deadline_after_ms(timeout_ms), &entry, error));
    }
    TRY(error_prefix(error, entry_load_settings(&entry, &settings, error), "cannot use '%s'",
                     name));
    return visit_settings(&settings, visit, context, error);
}
