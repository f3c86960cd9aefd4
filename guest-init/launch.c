#include "guest-init/launch.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "guest-init/user.h"

#define DEFAULT_TERMINAL "xterm-256color"
#define DEFAULT_LOCALE "C.UTF-8"

static noreturn void give_up(int report, int number, const char *what, const char *name,
                             const char *why)
{
    struct launch_failure failure = {.number = number};
    snprintf(failure.message, sizeof failure.message, "%s%.160s: %s", what, name, why);
    _exit(write(report, &failure, sizeof failure) < 0 ? 2 : 1);
}

static bool set_environment(const struct guest_frame *request, const struct user *user)
{
    environ = (char **)guest_texts(request, TAG_ENV);
    bool terminal = guest_number(request, TAG_FLAGS) & GUEST_EXEC_PTY;
    return environ && setenv("PATH", DEFAULT_PATH, false) == 0 &&
           setenv("HOME", user->home, false) == 0 && setenv("LANG", DEFAULT_LOCALE, false) == 0 &&
           (!user->name || setenv("USER", user->name, false) == 0) &&
           (!terminal || setenv("TERM", DEFAULT_TERMINAL, false) == 0);
}

/* Without this, the user could not open /dev/stdout or the terminal. */
static bool hand_over_streams(const struct guest_frame *request, const struct user *user)
{
    bool has_input = guest_number(request, TAG_FLAGS) & (GUEST_EXEC_STDIN | GUEST_EXEC_PTY);
    for (int fd = has_input ? STDIN_FILENO : STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        if (user->uid != 0 && fchown(fd, user->uid, user->gid) < 0)
            return false;
    }
    return true;
}

noreturn void launch(const struct guest_frame *request, const char *const *argv, int report)
{
    const char *name = guest_text(request, TAG_USER) ?: "";
    const char *workdir = guest_text(request, TAG_WORKDIR);
    struct user user;
    if (!user_find(name, &user))
        give_up(report, EINVAL, "cannot run as ", name, "no such user or group");
    if (!hand_over_streams(request, &user) || !user_become(&user))
        give_up(report, EPERM, "cannot run as ", name, strerror(errno));
    if (workdir && chdir(workdir) < 0)
        give_up(report, EINVAL, "cannot enter ", workdir, strerror(errno));
    if (!argv)
        argv = guest_texts(request, TAG_ARGV);
    if (!argv || !set_environment(request, &user))
        give_up(report, ENOMEM, "", "cannot start", strerror(ENOMEM));
    if (!argv[0])
        give_up(report, EINVAL, "", "cannot start", "no program was named");
    execvp(argv[0], (char *const *)argv);
    int number = errno == ENOTDIR ? ENOENT : errno;
    bool searched = number == ENOENT && !strchr(argv[0], '/');
    give_up(report, number, "", argv[0], searched ? "command not found" : strerror(errno));
}
