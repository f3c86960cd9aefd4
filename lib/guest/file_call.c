/* The requests about a guest's files that need no handle. */
#include "lib/guest/file_call.h"

#include <sys/stat.h>

#include "base/util.h"
#include "lib/host/api.h"
#include "wire/guest_tree.h"

#define WIRE_FLAGS (THAW_FILE_PARENTS | THAW_FILE_APPEND | THAW_FILE_RECURSIVE)
#define KNOWN_FLAGS (WIRE_FLAGS | THAW_FILE_PRIVILEGED)
#define LISTED_MAX (1U << 20)

_Static_assert((int)GUEST_FILE_RECURSIVE == THAW_FILE_RECURSIVE &&
                   (int)GUEST_CHANGE_OVERFLOW == THAW_CHANGE_OVERFLOW,
               "the wire uses the public numbers");

deadline_t file_call_deadline(const struct file_call *call)
{
    return deadline_from_option(call->options.timeout_ms, CHANNEL_DEFAULT_TIMEOUT_MS);
}

int32_t file_call_start(struct file_call *call, struct guest *guest,
                        const thaw_file_options *options, thaw_error *error)
{
    TRY(API_READ(&call->options, options, error));
    if (!call->path || !*call->path)
        return fail_invalid(error, "a path in the guest is needed");
    if (call->options.flags & ~(uint32_t)KNOWN_FLAGS)
        return fail_invalid(error, "unknown THAW_FILE_ flags: %#x", call->options.flags);
    if (call->options.mode & ~(uint32_t)ALLPERMS)
        return fail_invalid(error, "%#o is not a file mode", call->options.mode);
    if (call->options.attributes && !call->options.attribute_prefix)
        return fail_invalid(error, "attributes need their prefix, such as 'user.'");
    guest_log_call(guest, call->name, call->path, NULL);
    const struct command_defaults *defaults = guest->defaults;
    AUTO_BUFFER struct buffer request = {0};
    guest_begin(&request, call->type);
    guest_put_text(&request, TAG_PATH, call->path);
    guest_put_text(&request, TAG_TARGET, call->target);
    guest_put_text(&request, TAG_NAME, call->source);
    guest_put_number(&request, TAG_FLAGS, call->options.flags & WIRE_FLAGS);
    if (call->options.flags & THAW_FILE_PRIVILEGED)
        guest_put_number(&request, TAG_PRIVILEGED, true);
    guest_put_text(&request, TAG_ATTRIBUTE_PREFIX, call->options.attribute_prefix);
    guest_put_texts(&request, TAG_ATTRIBUTE, call->options.attributes);
    guest_put_number(&request, TAG_MODE, call->options.mode);
    guest_put_text(&request, TAG_USER, call->options.user ?: defaults->user);
    if (defaults->workdir && *defaults->workdir)
        guest_put_text(&request, TAG_WORKDIR, defaults->workdir);
    return channel_open(&call->channel, guest, FOR_CALL, &request, file_call_deadline(call), error);
}

const char *thaw_sandbox_workdir(thaw_sandbox *sandbox)
{
    const struct guest *guest = guest_of(sandbox);
    const char *workdir = guest ? guest->defaults->workdir : NULL;
    return workdir && *workdir ? workdir : "/";
}

static int32_t read_info(const struct guest_frame *entry, thaw_file_info *info, thaw_error *error)
{
    *info = (thaw_file_info){
        .size = sizeof *info,
        .mode = (uint32_t)guest_number(entry, TAG_MODE),
        .uid = (uint32_t)guest_number(entry, TAG_UID),
        .gid = (uint32_t)guest_number(entry, TAG_GID),
        .length = guest_number(entry, TAG_LENGTH),
        .modified_ns = (int64_t)guest_number(entry, TAG_TIME_NS),
        .name = guest_text(entry, TAG_NAME),
        .owner = guest_text(entry, TAG_OWNER),
        .group = guest_text(entry, TAG_GROUP),
    };
    if (S_ISLNK(info->mode))
        info->link_target = guest_text(entry, TAG_TARGET) ?: "";
    if (entry->type != GUEST_ENTRY || !info->name || !info->owner || !info->group)
        return channel_nonsense(error);
    return THAW_OK;
}

static int32_t visit_with_attributes(const struct guest_frame *entry, thaw_file_info *info,
                                     thaw_file_fn visit, void *context, thaw_error *error)
{
    AUTO_FREE const char **attributes = guest_texts(entry, TAG_ATTRIBUTE);
    if (!attributes)
        return fail_no_memory(error);
    info->attributes = attributes;
    visit(context, info);
    return THAW_OK;
}

int32_t thaw_file_stat(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                       thaw_file_fn visit, void *context, thaw_error *error)
{
    AUTO_FILE_CALL struct file_call call = {.type = GUEST_STAT, .name = "file_stat", .path = path};
    struct guest_frame entry;
    thaw_file_info info;
    TRY(file_call_start(&call, guest_of(sandbox), options, error));
    TRY(channel_read(&call.channel, file_call_deadline(&call), &entry, error));
    TRY(read_info(&entry, &info, error));
    return visit_with_attributes(&entry, &info, visit, context, error);
}

int32_t thaw_file_list(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                       thaw_file_fn visit, void *context, thaw_error *error)
{
    AUTO_FILE_CALL struct file_call call = {.type = GUEST_LIST, .name = "file_list", .path = path};
    TRY(file_call_start(&call, guest_of(sandbox), options, error));
    for (size_t count = 0; count <= LISTED_MAX; count++) {
        struct guest_frame entry;
        thaw_file_info info;
        TRY(channel_read(&call.channel, file_call_deadline(&call), &entry, error));
        if (entry.type == GUEST_OK)
            return THAW_OK;
        TRY(read_info(&entry, &info, error));
        /* Callers join these names to paths of their own. */
        if (!tree_is_plain_name(info.name))
            return channel_nonsense(error);
        TRY(visit_with_attributes(&entry, &info, visit, context, error));
    }
    return fail(error, THAW_E_LIMIT, "%s has over %u entries", path, LISTED_MAX);
}

int32_t file_call_complete(struct file_call *call, struct guest *guest,
                           const thaw_file_options *options, thaw_error *error)
{
    TRY(file_call_start(call, guest, options, error));
    return channel_await_done(&call->channel, file_call_deadline(call), error);
}

int32_t thaw_file_mkdir(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                        thaw_error *error)
{
    AUTO_FILE_CALL struct file_call call = {
        .type = GUEST_MKDIR, .name = "file_mkdir", .path = path};
    return file_call_complete(&call, guest_of(sandbox), options, error);
}

int32_t thaw_file_move(thaw_sandbox *sandbox, const char *from, const char *to,
                       const thaw_file_options *options, thaw_error *error)
{
    if (!to || !*to)
        return fail_invalid(error, "a move needs a path to move to");
    AUTO_FILE_CALL struct file_call call = {
        .type = GUEST_MOVE, .name = "file_move", .path = from, .target = to};
    return file_call_complete(&call, guest_of(sandbox), options, error);
}

int32_t thaw_file_remove(thaw_sandbox *sandbox, const char *path, const thaw_file_options *options,
                         thaw_error *error)
{
    /* Here, and not in the guest, so that it holds for the guest-init of every snapshot. */
    char trimmed[PATH_MAX] = "";
    const char *objection = path && *path ? tree_path_to_remove(path, trimmed) : NULL;
    if (objection)
        return fail_invalid(error, "cannot remove %.200s: %s", path, objection);
    AUTO_FILE_CALL struct file_call call = {
        .type = GUEST_REMOVE, .name = "file_remove", .path = path ? trimmed : NULL};
    return file_call_complete(&call, guest_of(sandbox), options, error);
}
