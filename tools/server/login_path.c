#include "tools/server/login_path.h"

#include "tools/server/server.h"

#define SCRIPT_NAME "THAW_KEEP_PATH"
#define RUN_SCRIPT "eval \"$" SCRIPT_NAME "\"; "
#define PROMPT_NAME "PROMPT_COMMAND"

/* It starts no process. /proc has the variables as they were before the profile. */
#define SCRIPT                                                                                     \
    "thaw_keep_path() { local entry folders folder lost=; "                                        \
    "while IFS= read -r -d '' entry; do [[ $entry = PATH=* ]] && break; done </proc/$$/environ; "  \
    "IFS=: read -r -a folders <<<\"${entry#PATH=}\"; for folder in \"${folders[@]}\"; do "         \
    "[[ :$PATH: = *:\"$folder\":* ]] || lost+=$folder:; done; PATH=$lost$PATH; }; "                \
    "thaw_keep_path; unset -f thaw_keep_path; unset " SCRIPT_NAME "; "                             \
    "if [[ $- = *i* ]]; then export -n " PROMPT_NAME "; fi"

static bool has_word(const json_t *words, size_t index, const char *word)
{
    return strcmp(json_string_value(json_array_get(words, index)) ?: "", word) == 0;
}

void login_path_keep(json_t *words, json_t *variables)
{
    const char *command = json_string_value(json_array_get(words, 3));
    if (!has_word(words, 0, "/bin/bash"))
        return;
    if (has_word(words, 1, "-l") && has_word(words, 2, "-c") && command)
        json_array_set_new(words, 3, json_sprintf(RUN_SCRIPT "%s", command));
    else if (has_word(words, 1, "-i") && has_word(words, 2, "-l"))
        json_array_insert_new(variables, 0, json_string(PROMPT_NAME "=" RUN_SCRIPT));
    else
        return;
    json_array_append_new(variables, json_string(SCRIPT_NAME "=" SCRIPT));
}

void login_path_hide(json_t *args, json_t *envs)
{
    const char *command = json_string_value(json_array_get(args, 2)) ?: "";
    if (starts_with(command, RUN_SCRIPT))
        json_array_set_new(args, 2, json_string(command + strlen(RUN_SCRIPT)));
    if (strcmp(text_of(envs, PROMPT_NAME) ?: "", RUN_SCRIPT) == 0)
        json_object_del(envs, PROMPT_NAME);
    json_object_del(envs, SCRIPT_NAME);
}
