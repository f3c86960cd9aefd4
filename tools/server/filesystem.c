/* The filesystem service, but for its watches. */
#include <sys/stat.h>

#include "tools/server/request.h"

#define ENTRIES_MAX 100000
/* The Python SDK's calls name only its RPC library. Each SDK with this version reads isSymlink. */
#define PYTHON_SDK "connectrpc/"
#define PYTHON_SDK_WITH_TARGET_TYPES PYTHON_SDK "0.12.1"

struct listing {
    const char *directory;
    json_t *entries;
    size_t *total;
};

static json_t *describe(const thaw_file_info *info, const char *path)
{
    const char *type = S_ISDIR(info->mode)   ? "FILE_TYPE_DIRECTORY"
                       : S_ISLNK(info->mode) ? "FILE_TYPE_SYMLINK"
                                             : "FILE_TYPE_FILE";
    json_t *entry =
        json_pack("{s:s, s:b, s:i, s:s}", "type", type, "isSymlink", S_ISLNK(info->mode), "mode",
                  (int)(info->mode & ACCESSPERMS), "permissions", mode_text(info->mode).text);
    json_object_set_new(entry, "name", json_from_text(info->name));
    json_object_set_new(entry, "path", json_from_text(path));
    json_object_set_new(entry, "size", json_sprintf("%lld", (long long)info->length));
    json_object_set_new(entry, "owner", json_from_text(info->owner));
    json_object_set_new(entry, "group", json_from_text(info->group));
    json_object_set_new(entry, "modifiedTime", json_time(info->modified_ns / NS_PER_MS));
    json_object_set_new(entry, "metadata", variables_as_object(info->attributes));
    if (info->link_target)
        json_object_set_new(entry, "symlinkTarget", json_from_text(info->link_target));
    return entry;
}

static void ignore(void *context, const thaw_file_info *info)
{
    (void)context, (void)info;
}

int32_t check_is_directory(const struct request *request, const char *path,
                           const thaw_file_options *options, thaw_error *error)
{
    AUTO_FREE char *inside = join_path(path, ".");
    return thaw_file_stat(request->sandbox, inside, options, ignore, NULL, error);
}

/* A client that ignores isSymlink would no longer see that the entry is a link. */
static bool wants_target_types(const struct request *request)
{
    const char *agent = request_header(request, "User-Agent") ?: "";
    return starts_with(agent, PYTHON_SDK) && strverscmp(agent, PYTHON_SDK_WITH_TARGET_TYPES) >= 0;
}

/* Gives a link its target's type, unless it leads nowhere or into a loop. */
static int32_t set_target_type(const struct request *request, json_t *entry, thaw_error *error)
{
    if (!json_is_true(json_object_get(entry, "isSymlink")) || !wants_target_types(request))
        return THAW_OK;
    thaw_file_options options = file_options(request, 0);
    int32_t status = check_is_directory(request, text_of(entry, "path"), &options, error);
    if (status == THAW_OK)
        json_object_set_new(entry, "type", json_string("FILE_TYPE_DIRECTORY"));
    /* ENOTDIR and ELOOP share this code. */
    else if (status == THAW_E_INVALID && strstr(error->message, ": Not a directory"))
        json_object_set_new(entry, "type", json_string("FILE_TYPE_FILE"));
    return status == THAW_E_TIMEOUT ? status : THAW_OK;
}

struct lookup {
    const char *path;
    json_t **entry;
};

static void set_entry(void *context, const thaw_file_info *info)
{
    const struct lookup *lookup = context;
    *lookup->entry = describe(info, lookup->path);
}

int32_t describe_path(const struct request *request, const char *path, json_t **entry,
                      thaw_error *error)
{
    thaw_file_options options = file_options(request, 0);
    TRY(thaw_file_stat(request->sandbox, path, &options, set_entry, &(struct lookup){path, entry},
                       error));
    return set_target_type(request, *entry, error);
}

static int32_t reply_with_entry(struct request *request, const char *path, thaw_error *error)
{
    json_auto_t *entry = NULL;
    TRY(describe_path(request, path, &entry, error));
    request->reply = json_pack("{s:O}", "entry", entry);
    return THAW_OK;
}

/* An empty path would mean the home directory, which nobody wants to remove or move by a slip. */
static int32_t required_path(struct request *request, const char *key, char **path,
                             thaw_error *error)
{
    const char *given = text_of(request->body, key);
    if (!given || !*given)
        return fail_invalid(error, "'%s' is missing", key);
    return resolve_path(request, given, path, error);
}

int32_t stat_path(struct request *request, thaw_error *error)
{
    AUTO_FREE char *path = NULL;
    TRY(resolve_path(request, text_of(request->body, "path"), &path, error));
    return reply_with_entry(request, path, error);
}

int32_t make_directory(struct request *request, thaw_error *error)
{
    thaw_file_options options = file_options(request, THAW_FILE_PARENTS);
    AUTO_FREE char *path = NULL;
    TRY(required_path(request, "path", &path, error));
    int32_t status = thaw_file_mkdir(request->sandbox, path, &options, error);
    /* To the SDKs, "exists" means that the directory is there. */
    if (status == THAW_E_EXISTS && check_is_directory(request, path, &options, NULL) != THAW_OK)
        return fail_invalid(error, "%s exists, and is not a directory", path);
    TRY(status);
    return reply_with_entry(request, path, error);
}

int32_t move_path(struct request *request, thaw_error *error)
{
    thaw_file_options options = file_options(request, THAW_FILE_PARENTS);
    AUTO_FREE char *source = NULL;
    AUTO_FREE char *destination = NULL;
    TRY(required_path(request, "source", &source, error));
    TRY(required_path(request, "destination", &destination, error));
    TRY(thaw_file_move(request->sandbox, source, destination, &options, error));
    return reply_with_entry(request, destination, error);
}

int32_t remove_path(struct request *request, thaw_error *error)
{
    thaw_file_options options = file_options(request, THAW_FILE_RECURSIVE);
    AUTO_FREE char *path = NULL;
    TRY(required_path(request, "path", &path, error));
    int32_t status = thaw_file_remove(request->sandbox, path, &options, error);
    return status == THAW_E_NOT_FOUND ? THAW_OK : status;
}

static void add_entry(void *context, const thaw_file_info *info)
{
    const struct listing *listing = context;
    AUTO_FREE char *path = join_path(listing->directory, info->name);
    if (++*listing->total <= ENTRIES_MAX)
        json_array_append_new(listing->entries, describe(info, path));
}

static int32_t list_one(struct request *request, struct listing listing, thaw_error *error)
{
    thaw_file_options options = file_options(request, 0);
    TRY(thaw_file_list(request->sandbox, listing.directory, &options, add_entry, &listing, error));
    if (*listing.total > ENTRIES_MAX)
        return fail(error, THAW_E_LIMIT, "a listing has at most %d entries", ENTRIES_MAX);
    return THAW_OK;
}

static int rank(char character)
{
    return character == '/' ? 1 : (uint8_t)character + (character != '\0');
}

/* A directory's content comes right after it, as in a walk. */
static int compare_paths(const void *first, const void *second)
{
    const char *one = text_of(*(json_t *const *)first, "path");
    const char *other = text_of(*(json_t *const *)second, "path");
    while (*one && *one == *other)
        one++, other++;
    return rank(*one) - rank(*other);
}

static json_t *sorted_by_path(const json_t *entries)
{
    size_t count = json_array_size(entries);
    json_t **order = allocated(calloc(count + 1, sizeof *order)), *sorted = json_array();
    for (size_t i = 0; i < count; i++)
        order[i] = json_array_get(entries, i);
    qsort(order, count, sizeof *order, compare_paths);
    for (size_t i = 0; i < count; i++)
        json_array_append(sorted, order[i]);
    free(order);
    return sorted;
}

/* Level by level, since a guest's tree can be deeper than this thread's stack. */
int32_t list_files(struct request *request, thaw_error *error)
{
    AUTO_FREE char *top = NULL;
    json_auto_t *entries = allocated(json_array());
    size_t total = 0, next = 0;
    TRY(resolve_path(request, text_of(request->body, "path"), &top, error));
    TRY(list_one(request, (struct listing){top, entries, &total}, error));
    for (json_int_t depth = number_of(request->body, "depth", 1); depth > 1 && next < total;
         depth--) {
        for (size_t level_end = total; next < level_end; next++) {
            const json_t *entry = json_array_get(entries, next);
            if (strcmp(text_of(entry, "type"), "FILE_TYPE_DIRECTORY") != 0)
                continue;
            int32_t status =
                list_one(request, (struct listing){text_of(entry, "path"), entries, &total}, error);
            if (status != THAW_E_NOT_FOUND && status != THAW_E_PERMISSION)
                TRY(status);
        }
    }
    for (size_t i = 0; i < total; i++)
        TRY(set_target_type(request, json_array_get(entries, i), error));
    request->reply = json_pack("{s:o}", "entries", sorted_by_path(entries));
    return THAW_OK;
}
