/* search_files. The model's text reaches the program only as arguments. */
#include "tools/mcp/tool.h"

#define NO_MATCH_STATUS 1
#define OUTPUT_MAX (4 * MIB)

/* $1 is the pattern, $2 the path, $3 a glob or nothing, and the rest are options of both programs.
 */
#define SCRIPT                                                                                     \
    "pattern=$1 path=$2 glob=$3; shift 3; exec 2>&1; "                                             \
    "if command -v rg >/dev/null; then exec rg -nH --no-heading --no-config --hidden --sort path " \
    "--max-columns 300 --max-columns-preview ${glob:+--glob} ${glob:+\"$glob\"} --glob '!.git' "   \
    "\"$@\" -e \"$pattern\" -- \"$path\"; fi; "                                                    \
    "case \" $* \" in *' -F '*) ;; *) set -- -E \"$@\" ;; esac; "                                  \
    "exec find \"$path\" -name .git -prune -o -type f -name \"${glob:-*}\" "                       \
    "-exec grep -nHI \"$@\" -e \"$pattern\" {} +"

static int32_t search_files(struct invocation *cli, const json_t *arguments, struct reply *reply,
                            thaw_error *error)
{
    char path[PATH_MAX];
    TRY(expand_home(cli, text_argument(arguments, "path") ?: "", path, error));
    /* find would take a leading dash for an option. */
    AUTO_FREE char *start = formatted("%s%s", *path == '-' ? "./" : *path ? "" : ".", path);
    const char *argv[] = {"/bin/sh",
                          "-c",
                          SCRIPT,
                          "sh",
                          text_argument(arguments, "pattern"),
                          start,
                          text_argument(arguments, "glob") ?: "",
                          switch_argument(arguments, "ignore_case") ? "-i" : "-n",
                          switch_argument(arguments, "literal") ? "-F" : NULL,
                          NULL};
    thaw_exec_options options = {.size = sizeof options,
                                 .argv = argv,
                                 .timeout_ms = time_left_ms(),
                                 .max_output_bytes =
                                     MIN(OUTPUT_MAX, cli->max_output_bytes ?: OUTPUT_MAX)};
    thaw_process *process;
    thaw_process_event last;
    TRY(thaw_process_start(cli->sandbox, &options, &process, error));
    int32_t code = follow_command(process, &options, &last, reply, error);
    if (last.status == NO_MATCH_STATUS && reply->length == 0)
        reply_note(reply, "nothing matches");
    else if (last.end == THAW_END_OUTPUT_LIMIT)
        reply_note(reply, "there are more matches; narrow the search");
    else if (last.type == THAW_PROCESS_ENDED && last.status != NO_MATCH_STATUS)
        note_command_end(&last, options.timeout_ms, reply);
    thaw_process_close(process);
    return code;
}

const struct tool search_tool = {
    .name = "search_files",
    .description = "Finds the lines that match in the text files under a directory, and returns "
                   "each as FILE:LINE:TEXT.",
    .parameters =
        {
            {"pattern", PARAMETER_TEXT, true, "A regular expression."},
            {"path", PARAMETER_TEXT, false,
             "A directory or a file; by default the working directory."},
            {"glob", PARAMETER_TEXT, false, "Only files with such a name, as in *.py."},
            {"ignore_case", PARAMETER_SWITCH, false, "Take either letter case."},
            {"literal", PARAMETER_SWITCH, false, "The pattern is plain text."},
        },
    .read_only = true,
    .run = search_files,
};
