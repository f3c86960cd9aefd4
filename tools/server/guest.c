/* What every call into a sandbox begins with: the wake, the user and the paths. */
#include <pwd.h>

#include "tools/server/request.h"

#define PASSWD_MAX MIB
#define PASSWD_LINE_MAX 4096
#define SECOND_CHANCE_MS 10000
/* Of the extended attributes that hold a file's metadata. */
#define METADATA_PREFIX "user.e2b."

static char *named_user(const struct request *request)
{
    if (request_query(request, "username"))
        return allocated(strdup(request_query(request, "username")));
    char *basic = MHD_basic_auth_get_username_password(request->connection, NULL);
    char *user = basic && *basic ? allocated(strdup(basic)) : NULL;
    MHD_free(basic);
    return user;
}

int32_t enter_sandbox(struct request *request, thaw_error *error)
{
    if (request->machine)
        return THAW_OK;
    TRY(record_find(request->target, &request->record, error));
    TRY(record_lock(request->record, error));
    int32_t status = record_enter(request->record, &request->machine, error);
    const struct profile *profile = &request->record->profile;
    const char *user = profile_user(profile), *workdir = text_of(profile->defaults, "workdir");
    request->has_e2b_user = profile->has_e2b_user;
    request->user = named_user(request) ?: user ? allocated(strdup(user)) : NULL;
    request->workdir = workdir ? allocated(strdup(workdir)) : NULL;
    record_unlock(request->record);
    TRY(status);
    request->sandbox = request->machine->sandbox;
    return THAW_OK;
}

static void ignore_command(void *context, const thaw_process_info *info)
{
    (void)context, (void)info;
}

int32_t check_guest_answers(struct request *request, thaw_error *error)
{
    /* Any other failure reaches the caller through its own stream. */
    if (thaw_process_list(request->sandbox, ignore_command, NULL, GUEST_TIMEOUT_MS, error) !=
        THAW_E_TIMEOUT)
        return THAW_OK;
    /* A long save keeps the guest frozen, so it gets another chance when none is under way. */
    TRY(record_lock(request->record, error));
    int32_t status =
        thaw_process_list(request->sandbox, ignore_command, NULL, SECOND_CHANCE_MS, error);
    record_unlock(request->record);
    if (status == THAW_E_TIMEOUT)
        return fail(error, THAW_E_TIMEOUT, "the sandbox has stopped answering");
    return THAW_OK;
}

thaw_file_options file_options(const struct request *request, uint32_t flags)
{
    return (thaw_file_options){.size = sizeof(thaw_file_options),
                               .flags = flags | THAW_FILE_PRIVILEGED,
                               .user = request->user,
                               .attribute_prefix = METADATA_PREFIX};
}

static int32_t read_passwd(thaw_sandbox *sandbox, struct buffer *content, thaw_error *error)
{
    thaw_file *file;
    TRY(thaw_file_open(sandbox, "/etc/passwd", NULL, &file, error));
    char piece[PASSWD_LINE_MAX];
    uint64_t length;
    int32_t status;
    while (
        !(status = thaw_file_read(file, piece, sizeof piece, GUEST_TIMEOUT_MS, &length, error)) &&
        length && content->length < PASSWD_MAX)
        buffer_add(content, piece, length);
    thaw_file_close(file);
    return status;
}

static char *home_in(struct buffer *passwd, const char *user)
{
    FILE *lines = passwd->length ? fmemopen(passwd->data, passwd->length, "r") : NULL;
    struct passwd entry, *found;
    char line[PASSWD_LINE_MAX], *home = NULL;
    while (lines && !home && fgetpwent_r(lines, &entry, line, sizeof line, &found) == 0) {
        if (strcmp(entry.pw_name, user) == 0 && entry.pw_dir && entry.pw_dir[0] == '/')
            home = allocated(strdup(entry.pw_dir));
    }
    if (lines)
        fclose(lines);
    return home;
}

/* Leaves `home` NULL where the sandbox's own directory has to do. */
static int32_t find_home(const struct request *request, char **home, thaw_error *error)
{
    if (!request->user)
        return THAW_OK;
    if (request->has_e2b_user && strcmp(request->user, E2B_USER) == 0) {
        *home = allocated(strdup(E2B_HOME));
        return THAW_OK;
    }
    AUTO_BUFFER struct buffer passwd = {0};
    int32_t status = read_passwd(request->sandbox, &passwd, error);
    *home = home_in(&passwd, request->user);
    return status == THAW_E_NOT_FOUND ? THAW_OK : status;
}

int32_t resolve_path(struct request *request, const char *path, char **resolved, thaw_error *error)
{
    if (!path || !*path)
        path = request->workdir ?: "";
    if (strcmp(path, "~") == 0 || strncmp(path, "~/", 2) == 0)
        path += 1 + strspn(path + 1, "/");
    AUTO_FREE char *home = NULL;
    if (*path != '/')
        TRY(find_home(request, &home, error));
    AUTO_FREE char *joined = home ? join_path(home, path) : NULL;
    *resolved = clean_path(joined ?: path);
    return THAW_OK;
}

char *join_path(const char *directory, const char *name)
{
    bool has_slash = *directory && directory[strlen(directory) - 1] == '/';
    return formatted("%s%s%s", directory, has_slash ? "" : "/", name);
}
