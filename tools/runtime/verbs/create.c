#include "tools/runtime/keeper.h"
#include "tools/runtime/request.h"

#define OWN(member) struct create_options, member

struct create_options {
    const char *bundle;
    const char *pid_file;
    const char *console_socket;
    uint32_t preserved_fds;
    bool has_no_effect;
};

static const struct flag options[] = {
    {"-b, --bundle", "DIR", "the folder with config.json (default .)", AS_TEXT(OWN(bundle))},
    {"--pid-file", "FILE", "write the pid of the container's process on the host there",
     AS_TEXT(OWN(pid_file))},
    {"--console-socket", "PATH", "send the container's terminal there",
     AS_TEXT(OWN(console_socket))},
    {"--preserve-fds", "N", "must be 0: no descriptor reaches the guest",
     AS_COUNT(OWN(preserved_fds), 0, 0)},
    {"--no-pivot", NULL, "has no effect on a guest", AS_SWITCH(OWN(has_no_effect))},
    {"--no-new-keyring", NULL, "has no effect on a guest", AS_SWITCH(OWN(has_no_effect))},
    {0},
};

/* The hooks come before the guest, since Docker's makes the network that the guest is to use. */
static int32_t lead_keeper(struct container *container, int link, const char *pid_file,
                           thaw_error *error)
{
    TRY(outcome_receive(link, DEADLINE_NEVER, error));
    TRY(hooks_run(container, "prestart", error));
    TRY(hooks_run(container, "createRuntime", error));
    outcome_send(link, THAW_OK, NULL);
    TRY(outcome_receive(link, DEADLINE_NEVER, error));
    TRY(write_pid_file(pid_file, container->keeper, error));
    return outcome_send(link, THAW_OK, NULL);
}

static int32_t start_keeper(struct keeper *keeper, const char *pid_file, thaw_error *error)
{
    AUTO_CLOSE int link = -1;
    TRY(fork_with_link(&keeper->container.keeper, &link, error));
    if (keeper->container.keeper == 0)
        keeper_run(keeper, link);
    return lead_keeper(&keeper->container, link, pid_file, error);
}

static int32_t run(struct invocation *cli, thaw_error *error)
{
    static struct keeper keeper;
    const struct create_options *own = cli->own;
    const char *pid_file = absolute_path(own->pid_file);
    path_t bundle, file;
    json_t *config;
    /* The keeper would hold them open, and their readers would wait for it. */
    closefrom(STDERR_FILENO + 1);
    keeper.console_socket = absolute_path(own->console_socket);
    if (!realpath(own->bundle, bundle) || chdir(bundle) < 0)
        return fail_errno(error, "cannot enter the bundle %s", own->bundle);
    TRY(config_load(path_format(file, "%s/" CONFIG_FILE, bundle), "", &config, error));
    TRY(terminal_check(value_at(config, "process"), own->console_socket, error));
    TRY(plan_make(&keeper.plan, runtime_of(cli), config, error));
    TRY(container_make(&keeper.container, runtime_of(cli), cli->operands.words[0], bundle, config,
                       error));
    int32_t status = start_keeper(&keeper, pid_file, error);
    if (status != THAW_OK)
        container_remove(&keeper.container, NULL);
    return status;
}

const struct command create_verb = {
    .name = "create",
    .usage = "[OPTIONS] ID",
    .summary = "make a container from a bundle, ready to start",
    .options = {options},
    OWN_STATE(struct create_options, .bundle = "."),
    .min_operands = 1,
    .max_operands = 1,
    .run = run,
};
