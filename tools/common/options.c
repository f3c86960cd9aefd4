/*
 * Not getopt_long, which accepts abbreviations: each new option would break the scripts that had
 * come to rely on one.
 */
#include <stdlib.h>
#include <string.h>

#include "tools/common/command.h"

static const char *long_name(const struct flag *flag)
{
    return strstr(flag->names, "--");
}

static bool is_named(const struct flag *flag, const char *name, size_t length)
{
    if (name[1] != '-')
        return flag->names[1] == name[1];
    return strlen(long_name(flag)) == length && strncmp(long_name(flag), name, length) == 0;
}

static const struct flag *find_in_table(const struct flag *flag, const char *name, size_t length)
{
    while (flag->names && !is_named(flag, name, length))
        flag++;
    return flag->names ? flag : NULL;
}

static const struct flag *find_flag(const struct command *command, const char *name, size_t length)
{
    const struct flag *flag = NULL;
    for (size_t i = 0; !flag && i < MAX_OPTION_TABLES && command->options[i]; i++)
        flag = find_in_table(command->options[i], name, length);
    return flag ? flag : find_in_table(common_options, name, length);
}

static const struct flag *find_abbreviated(const struct flag *flag, const char *name, size_t length)
{
    const struct flag *found = NULL;
    for (; flag->names; flag++) {
        if (strncmp(long_name(flag), name, length) != 0)
            continue;
        if (found)
            return NULL;
        found = flag;
    }
    return found;
}

static int32_t refuse_unknown(struct invocation *cli, const char *name, size_t length,
                              thaw_error *error)
{
    const char *own = cli->command->name;
    for (size_t i = 0; cli->known[i] && name[1] == '-'; i++) {
        if (find_flag(cli->known[i], name, length))
            return fail_invalid(error, "%.*s is an option of '%s', not of '%s'; see '%s %s --help'",
                                (int)length, name, cli->known[i]->name, own, program_name(cli),
                                own);
    }
    return fail_invalid(error, "unknown option %.*s; see '%s%s%s --help'", (int)length, name,
                        program_name(cli), *own ? " " : "", own);
}

/* `attached` is the value that came in the option's own word, if any. */
static int32_t apply(struct invocation *cli, const struct flag *flag, const char *attached,
                     char ***rest, thaw_error *error)
{
    const char *value = attached;
    if (!flag->value && value)
        return fail_invalid(error, "%s takes no value", long_name(flag));
    if (flag->value && !value && **rest && strncmp(**rest, "--", 2) != 0)
        value = *(*rest)++;
    if (flag->value && (!value || !*value))
        return fail_invalid(error, "%s needs a value: %s", long_name(flag), flag->value);

    thaw_error cause;
    char *owner = flag->is_own ? cli->own : (char *)cli;
    if (flag->set(&(struct given_option){cli, flag, value, owner + flag->offset}, &cause) !=
        THAW_OK)
        return fail_invalid(error, "%s: %s", long_name(flag), cause.message);
    return THAW_OK;
}

static int32_t read_long_option(struct invocation *cli, const char *word, char ***rest,
                                thaw_error *error)
{
    size_t length = strcspn(word, "=");
    const struct flag *flag = find_flag(cli->command, word, length);
    if (!flag && cli->command->takes_abbreviations)
        flag = find_abbreviated(cli->command->options[0], word, length);
    if (!flag)
        return refuse_unknown(cli, word, length, error);
    return apply(cli, flag, word[length] ? word + length + 1 : NULL, rest, error);
}

static int32_t read_short_options(struct invocation *cli, const char *word, char ***rest,
                                  thaw_error *error)
{
    for (const char *letter = word + 1; *letter; letter++) {
        const char name[] = {'-', *letter, '\0'};
        const struct flag *flag = find_flag(cli->command, name, strlen(name));
        if (!flag)
            return refuse_unknown(cli, word, strlen(word), error);
        if (flag->value)
            return apply(cli, flag, letter[1] ? letter + 1 : NULL, rest, error);
        TRY(apply(cli, flag, NULL, rest, error));
    }
    return THAW_OK;
}

static int32_t check_operands(struct invocation *cli, thaw_error *error)
{
    const struct command *command = cli->command;
    const char *space = *command->usage ? " " : "";
    int count = (int)cli->operands.count;
    if (command->max_operands != UNLIMITED && count > command->max_operands)
        return fail_invalid(error, "unexpected argument '%s'; usage: %s %s%s%s",
                            cli->operands.words[command->max_operands], program_name(cli),
                            command->name, space, command->usage);
    if (count < command->min_operands)
        return fail_invalid(error, "too few arguments; usage: %s %s %s", program_name(cli),
                            command->name, command->usage);
    if (command->takes_command && (!cli->guest_argv || !cli->guest_argv[0]))
        return fail_invalid(error, "no command to run; usage: %s%s%s %s", program_name(cli),
                            *command->name ? " " : "", command->name, command->usage);
    return THAW_OK;
}

int32_t parse_arguments(struct invocation *cli, char **words, bool *wants_help, thaw_error *error)
{
    bool takes_command = cli->command->takes_command;
    bool options_ended = false;
    while (*words && !cli->guest_argv) {
        const char *word = *words++;
        if (options_ended || word[0] != '-' || word[1] == '\0') {
            if (takes_command && (int)cli->operands.count == cli->command->max_operands)
                cli->guest_argv = words - 1;
            else
                word_list_add(&cli->operands, word);
        } else if (strcmp(word, "--") == 0) {
            options_ended = true;
            cli->guest_argv = takes_command ? words : NULL;
        } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
            *wants_help = true;
            return THAW_OK;
        } else {
            TRY((word[1] == '-' ? read_long_option : read_short_options)(cli, word, &words, error));
        }
    }
    return check_operands(cli, error);
}
