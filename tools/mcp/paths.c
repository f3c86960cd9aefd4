/* Paths as a model writes them. */
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "tools/mcp/tool.h"

#define USER_NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"
#define MAX_LINKS 40

/* The length of a first name that is "~", "~USER", "$HOME" or "${HOME}". Otherwise 0. */
static size_t home_length(const char *path)
{
    size_t length = strcspn(path, "/");
    bool is_tilde = *path == '~' && strspn(path + 1, USER_NAME_CHARACTERS) == length - 1;
    bool is_variable = (length == strlen("$HOME") && strncmp(path, "$HOME", length) == 0) ||
                       (length == strlen("${HOME}") && strncmp(path, "${HOME}", length) == 0);
    return is_tilde || is_variable ? length : 0;
}

static int32_t join_path(char path[PATH_MAX], const char *start, const char *rest,
                         thaw_error *error)
{
    if (snprintf(path, PATH_MAX, "%s%s", start, rest) >= PATH_MAX)
        return fail_invalid(error, "a path has at most %d bytes", PATH_MAX - 1);
    return THAW_OK;
}

/* The guest's shell is asked, so that the path means what it does in run_command. */
int32_t expand_home(struct invocation *cli, const char *given, char path[PATH_MAX],
                    thaw_error *error)
{
    int length = (int)home_length(given);
    if (length == 0 || length > NAME_MAX)
        return join_path(path, "", given, error);
    char script[NAME_MAX + sizeof "IFS=; printf %s "];
    snprintf(script, sizeof script, "IFS=; printf %%s %.*s", length, given);
    thaw_exec_options options = {
        .size = sizeof options,
        .argv = (const char *[]){"/bin/sh", "-fc", script, NULL},
        .timeout_ms = time_left_ms(),
        .max_output_bytes = PATH_MAX,
    };
    thaw_run_result home = {.size = sizeof home};
    TRY(thaw_sandbox_run(cli->sandbox, &options, NULL, 0, &home, error));
    int32_t code = home.status == 0
                       ? join_path(path, home.out, given + length, error)
                       : fail_invalid(error, "/bin/sh could not expand %.*s; give the whole path",
                                      length, given);
    thaw_free(home.out);
    thaw_free(home.err);
    return code;
}

struct lookup {
    char path[PATH_MAX];
    uint32_t mode;
};

static void follow_link(void *context, const thaw_file_info *info)
{
    struct lookup *lookup = context;
    lookup->mode = info->mode;
    if (!info->link_target)
        return;
    const char *slash = strrchr(lookup->path, '/');
    size_t kept = slash && *info->link_target != '/' ? (size_t)(slash + 1 - lookup->path) : 0;
    snprintf(lookup->path + kept, sizeof lookup->path - kept, "%s", info->link_target);
}

int32_t refuse_fifo(struct invocation *cli, const char *path, thaw_error *error)
{
    struct lookup lookup = {.mode = S_IFLNK};
    snprintf(lookup.path, sizeof lookup.path, "%s", path);
    for (int links = 0; S_ISLNK(lookup.mode) && links <= MAX_LINKS; links++) {
        TRY(check_deadline(error));
        thaw_file_options options = {.size = sizeof options, .timeout_ms = time_left_ms()};
        int32_t code =
            thaw_file_stat(cli->sandbox, lookup.path, &options, follow_link, &lookup, error);
        /* The open will say what else is wrong. */
        if (code != THAW_OK)
            return code == THAW_E_TIMEOUT ? code : THAW_OK;
    }
    if (S_ISFIFO(lookup.mode))
        return fail_invalid(error,
                            "this is a FIFO, which waits for its other end; use run_command");
    return THAW_OK;
}
