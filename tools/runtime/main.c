#include <signal.h>

#include "tools/runtime/runtime.h"

#define OWN(member) struct runtime, member

static const struct command *const verbs[] = {
    &create_verb, &start_verb,  &state_verb, &kill_verb,   &delete_verb,   &exec_verb,
    &pause_verb,  &resume_verb, &ps_verb,    &update_verb, &features_verb, NULL,
};

static const struct flag global_options[] = {
    {"--root", "DIR", "keep the containers' state there (default " SYSTEM_ROOT ")",
     AS_TEXT(OWN(root))},
    {"--store", "DIR", "keep templates there (default $THAW_HOME or " SYSTEM_STORE ")",
     AS_TEXT(OWN(store))},
    {"--log", "FILE", "append errors and warnings to FILE", AS_TEXT(OWN(log))},
    {"--log-format", "text|json", "of that file", AS_EITHER(OWN(log_format), "text", "json")},
    {"--systemd-cgroup", NULL, "read cgroupsPath as SLICE:PREFIX:NAME",
     AS_SWITCH(OWN(has_systemd_cgroups))},
    {"--rootless", "WHEN", "has no effect: the runtime finds that out", AS_TEXT(OWN(rootless))},
    {"--debug", NULL, "print warnings on stderr too", AS_SWITCH(OWN(is_debugging))},
    {"-v, --version", NULL, "print the version", AS_SWITCH(OWN(wants_version))},
    {0},
};

static const struct command before_verb = {
    .name = "",
    .usage = "[OPTIONS] VERB [ARGUMENTS]",
    .options = {global_options},
    .takes_command = true,
};

static void print_overview(void)
{
    printf("usage: " PROGRAM " %s\n\n"
           "An OCI runtime that runs each container in a microVM.\n\nVerbs:\n",
           before_verb.usage);
    for (size_t i = 0; verbs[i]; i++)
        printf("  %-10s%s\n", verbs[i]->name, verbs[i]->summary);
    puts("\nOptions:");
    print_options(global_options);
}

static int32_t run_verb(struct invocation *cli, char **words, thaw_error *error)
{
    bool wants_help = false;
    const struct command *const *verb = verbs;
    while (*verb && strcmp((*verb)->name, words[0]) != 0)
        verb++;
    if (!*verb)
        return fail(error, THAW_E_UNSUPPORTED,
                    "the verb '%s' is not supported; see '" PROGRAM " --help'", words[0]);
    cli->command = *verb;
    if ((*verb)->own_size > 0)
        cli->own = memcpy(allocate((*verb)->own_size), (*verb)->own_defaults, (*verb)->own_size);
    TRY(parse_arguments(cli, words + 1, &wants_help, error));
    if (!wants_help)
        return (*verb)->run(cli, error);
    print_help(cli);
    return THAW_OK;
}

/* Not ignored, which a hook would inherit. */
static void block_sigpipe(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    sigprocmask(SIG_BLOCK, &signals, NULL);
}

int main(int argc, char **argv)
{
    static struct runtime runtime = {.log_format = "text"};
    static struct invocation globals = {
        .program = PROGRAM, .command = &before_verb, .known = verbs, .own = &runtime};
    static struct verb_call call = {{.program = PROGRAM, .known = verbs}, &runtime};
    thaw_error error;
    bool wants_help = false;
    memory_exit_on_failure(STATUS_FAILED);
    occupy_standard_descriptors();
    block_sigpipe();
    if (argc < 1)
        return STATUS_FAILED;

    int32_t status = parse_arguments(&globals, argv + 1, &wants_help, &error);
    if (runtime.wants_version) {
        printf(PROGRAM " version %s\nspec: " OCI_VERSION "\n", thaw_version());
        return EXIT_SUCCESS;
    }
    if (wants_help) {
        print_overview();
        return EXIT_SUCCESS;
    }
    choose_places(&runtime);
    if (status == THAW_OK && globals.guest_argv)
        status = run_verb(&call.cli, globals.guest_argv, &error);
    if (status == THAW_OK)
        return call.cli.status;
    log_error(&runtime, &error);
    return STATUS_FAILED;
}
