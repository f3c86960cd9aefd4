#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "tools/cli/cli.h"
#include "tools/common/text.h"

static bool is_help(const char *word)
{
    return word && (!strcmp(word, "help") || !strcmp(word, "--help") || !strcmp(word, "-h"));
}

/* Sets cli->command, and moves `words` to the last word of its name. */
static int32_t find_command(struct invocation *cli, char ***words, thaw_error *error)
{
    const char *first = (*words)[0], *second = (*words)[1];
    char choices[256] = "";
    for (size_t i = 0; commands[i]; i++) {
        const char *name = commands[i]->name;
        size_t length = strcspn(name, " ");
        if (strlen(first) != length || strncmp(name, first, length) != 0)
            continue;
        if (!name[length] || (second && strcmp(name + length + 1, second) == 0)) {
            cli->command = commands[i];
            *words += name[length] != '\0';
            return THAW_OK;
        }
        size_t used = strlen(choices);
        snprintf(choices + used, sizeof choices - used, "%s%s", used ? "," : "", name + length);
    }
    if (*choices && is_help(second))
        return THAW_OK;
    if (*choices)
        return fail_invalid(error, "'thaw %s' needs one of:%s", first, choices);
    const char *meant = first[0] == '-' ? NULL : suggest_command(first);
    if (meant)
        return fail_invalid(error, "unknown command '%s'; did you mean 'thaw %s'?", first, meant);
    return fail_invalid(error, "unknown %s '%s'; see 'thaw --help'",
                        first[0] == '-' ? "option" : "command", first);
}

static void show_progress(void *context, const char *message)
{
    struct invocation *cli = context;
    notice(cli, "%s", message);
}

static int32_t carry_out(struct invocation *cli, const struct command *command, char **argv,
                         thaw_error *error)
{
    thaw_store_options options = {
        .size = sizeof options, .progress = show_progress, .progress_context = cli};
    if (!command->without_store)
        TRY(thaw_store_open(&options, &cli->store, error));
    cli->vm = command->vm;
    if (cli->vm == NAMED_SANDBOX)
        cli->name = cli->operands.words[0];
    if (command->check)
        TRY(command->check(cli, error));
    if (cli->vm != NO_VM)
        TRY(check_sandbox(cli, error));
    bool has_moved;
    TRY(move_to_lab(cli, argv, &has_moved, error));
    if (has_moved)
        return THAW_OK;

    /* A reader that goes away must not cost a named sandbox its work. */
    signal(SIGPIPE, SIG_IGN);
    cli->result = allocated(json_object());
    TRY(finish_sandbox(cli, command->run(cli, error), error));
    if (cli->json && cli->result)
        print_json(cli->result);
    return THAW_OK;
}

static int32_t dispatch(struct invocation *cli, char **argv, thaw_error *error)
{
    char **words = argv + 1;
    if (!*words)
        return fail_invalid(error, "no command given; see 'thaw --help'");
    if (strcmp(*words, "--version") == 0) {
        printf("thaw %s\n", thaw_version());
        return THAW_OK;
    }

    bool wants_help = is_help(*words);
    words += wants_help;
    if (*words && !is_help(*words))
        TRY(find_command(cli, &words, error));
    const struct command *command = cli->command;
    if (!command) {
        print_overview();
    } else {
        if (command->own_size > 0)
            cli->own =
                memcpy(allocate(command->own_size), command->own_defaults, command->own_size);
        if (!wants_help)
            TRY(parse_arguments(cli, words + 1, &wants_help, error));
        if (!wants_help)
            return carry_out(cli, command, argv, error);
        print_help(cli);
    }
    return THAW_OK;
}

int main(int argc, char **argv)
{
    memory_exit_on_failure(STATUS_THAW_FAILED);
    occupy_standard_descriptors();
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    if (argc < 1)
        return STATUS_THAW_FAILED;

    static struct invocation invocation = {
        .known = commands, .machine.size = sizeof(thaw_sandbox_options), .wait_ms = THAW_FOREVER};
    struct invocation *cli = &invocation;
    thaw_error error = {0};
    int32_t code = dispatch(cli, argv, &error);
    if (code != THAW_OK && cli->json)
        print_json(json_pack("{s:{s:s, s:o}}", "error", "code", thaw_error_name(code), "message",
                             json_from_text(error.message)));
    if ((fflush(stdout) != 0 || ferror(stdout)) && code == THAW_OK) {
        if (errno == EPIPE)
            return STATUS_SIGNALED + SIGPIPE;
        code = fail_system(&error, "cannot write to stdout");
    }
    if (code == THAW_OK)
        return cli->status;
    report_failure(&error);
    return STATUS_THAW_FAILED;
}
