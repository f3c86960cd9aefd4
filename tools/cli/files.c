/* thaw fs: files in a named sandbox, also where its image has no programs for that. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/cli/relay.h"
#include "tools/common/command.h"
#include "tools/common/output.h"
#include "tools/common/signals.h"

#define PIECE_BYTES (256 * KIB)

struct fs_state {
    thaw_file_options options;
    const char *path;
};
#define OWN(member) struct fs_state, member

static int32_t set_mode(const struct given_option *given, thaw_error *error)
{
    const char *text = given->text;
    unsigned long mode = strtoul(text, NULL, 8);
    if (text[strspn(text, "01234567")] || mode == 0 || mode > ALLPERMS)
        return fail_invalid(error, "'%s' is not an octal mode from 1 to 7777", text);
    *(uint32_t *)given->target = (uint32_t)mode;
    return THAW_OK;
}

static const struct flag making_options[] = {
    {"-p, --parents", NULL, "make missing parent directories",
     AS_BIT(OWN(options.flags), THAW_FILE_PARENTS)},
    {"--mode", "OCTAL", "the permissions of what is made", AS_CUSTOM(set_mode, OWN(options.mode))},
    {0},
};

static const struct flag append_option[] = {
    {"-a, --append", NULL, "add to the end of the file",
     AS_BIT(OWN(options.flags), THAW_FILE_APPEND)},
    {0},
};

static const struct flag recursive_option[] = {
    {"-r, --recursive", NULL, "take in all that lies below PATH",
     AS_BIT(OWN(options.flags), THAW_FILE_RECURSIVE)},
    {0},
};

static int32_t begin(struct invocation *cli, thaw_error *error)
{
    struct fs_state *own = cli->own;
    own->path = cli->operands.words[1] ? cli->operands.words[1] : ".";
    own->options.user = cli->user;
    return open_sandbox(cli, error);
}

static void show_file(void *context, const thaw_file_info *info)
{
    struct invocation *cli = context;
    if (cli->json) {
        json_t *file = json_pack(
            "{s:o, s:I, s:I, s:I, s:I, s:o, s:o, s:I, s:o}", "name", json_from_text(info->name),
            "mode", (json_int_t)info->mode, "size", (json_int_t)info->length, "uid",
            (json_int_t)info->uid, "gid", (json_int_t)info->gid, "owner",
            json_from_text(info->owner), "group", json_from_text(info->group), "modified_ns",
            (json_int_t)info->modified_ns, "link_target", json_from_text(info->link_target));
        if (json_is_array(cli->result))
            json_array_append_new(cli->result, file);
        else
            json_object_update_new(cli->result, file);
        return;
    }
    printf("%s %5u %5u %10" PRIu64 " %s ", mode_text(info->mode).text, info->uid, info->gid,
           info->length, date_text(info->modified_ns / NS_PER_SECOND).text);
    print_safely(stdout, info->name);
    if (info->link_target) {
        fputs(" -> ", stdout);
        print_safely(stdout, info->link_target);
    }
    putchar('\n');
}

static int32_t list_files(struct invocation *cli, thaw_error *error)
{
    struct fs_state *own = cli->own;
    TRY(begin(cli, error));
    result_as_list(cli);
    return thaw_file_list(cli->sandbox, own->path, &own->options, show_file, cli, error);
}

static int32_t stat_file(struct invocation *cli, thaw_error *error)
{
    struct fs_state *own = cli->own;
    TRY(begin(cli, error));
    return thaw_file_stat(cli->sandbox, own->path, &own->options, show_file, cli, error);
}

static int32_t print_content(struct invocation *cli, thaw_file *file, thaw_error *error)
{
    struct output output = {.cli = cli};
    char piece[PIECE_BYTES];
    uint64_t length;
    do {
        TRY(thaw_file_read(file, piece, sizeof piece, GUEST_TIMEOUT_MS, &length, error));
        TRY(output_write(&output, STDOUT_FILENO, piece, length, error));
    } while (length && !output.abandoned);
    cli->status = output.abandoned ? STATUS_SIGNALED + output.abandoned : 0;
    return THAW_OK;
}

static int32_t read_file(struct invocation *cli, thaw_error *error)
{
    struct fs_state *own = cli->own;
    thaw_file *file;
    TRY(begin(cli, error));
    TRY(thaw_file_open(cli->sandbox, own->path, &own->options, &file, error));
    int32_t code = print_content(cli, file, error);
    thaw_file_close(file);
    return code;
}

static int32_t store_content(thaw_file *file, thaw_error *error)
{
    char piece[PIECE_BYTES];
    for (ssize_t length; (length = read(STDIN_FILENO, piece, sizeof piece));) {
        if (length < 0 && errno != EAGAIN)
            return fail_system(error, "cannot read stdin");
        if (length < 0)
            poll_or_signal(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, -1);
        for (uint64_t done = 0, sent; (ssize_t)done < length; done += sent)
            TRY(thaw_file_write(file, piece + done, length - done, GUEST_TIMEOUT_MS, &sent, error));
    }
    return thaw_file_finish(file, GUEST_TIMEOUT_MS, error);
}

static int32_t write_file(struct invocation *cli, thaw_error *error)
{
    struct fs_state *own = cli->own;
    thaw_file *file;
    TRY(begin(cli, error));
    TRY(thaw_file_create(cli->sandbox, own->path, &own->options, &file, error));
    int32_t code = store_content(file, error);
    thaw_file_close(file);
    return code;
}

static int32_t make_directory(struct invocation *cli, thaw_error *error)
{
    struct fs_state *own = cli->own;
    TRY(begin(cli, error));
    return thaw_file_mkdir(cli->sandbox, own->path, &own->options, error);
}

static int32_t move_file(struct invocation *cli, thaw_error *error)
{
    struct fs_state *own = cli->own;
    TRY(begin(cli, error));
    return thaw_file_move(cli->sandbox, own->path, cli->operands.words[2], &own->options, error);
}

static int32_t remove_file(struct invocation *cli, thaw_error *error)
{
    struct fs_state *own = cli->own;
    TRY(begin(cli, error));
    return thaw_file_remove(cli->sandbox, own->path, &own->options, error);
}

static void show_change(struct invocation *cli, const thaw_watch_event *event)
{
    static const char *const names[] = {
        "unknown", "create", "write", "remove", "rename", "chmod", "overflow",
    };
    const char *change = names[event->change <= THAW_CHANGE_OVERFLOW ? event->change : 0];
    if (cli->json) {
        print_json(json_pack("{s:s, s:o}", "change", change, "name", json_from_text(event->name)));
    } else {
        printf("%s ", change);
        print_safely(stdout, event->name ? event->name : "");
        putchar('\n');
    }
}

static int32_t follow_changes(struct invocation *cli, thaw_watch *watch, thaw_error *error)
{
    struct output output = {.cli = cli};
    thaw_watch_event event = {.size = sizeof event};
    TRY(catch_signals(error));
    while (fflush(stdout) == 0 && output_goes_on(&output)) {
        int32_t code = thaw_watch_read(watch, 0, &event, error);
        if (code == THAW_OK)
            show_change(cli, &event);
        else if (code == THAW_E_TIMEOUT)
            poll_or_signal(&(struct pollfd){thaw_watch_fd(watch), POLLIN, 0}, 1, -1);
        else
            return code;
    }
    cli->status = STATUS_SIGNALED + (output.abandoned ? output.abandoned : SIGPIPE);
    clearerr(stdout);
    return THAW_OK;
}

static int32_t watch_files(struct invocation *cli, thaw_error *error)
{
    struct fs_state *own = cli->own;
    thaw_watch *watch;
    json_decref(cli->result);
    cli->result = NULL;
    TRY(begin(cli, error));
    TRY(thaw_watch_start(cli->sandbox, own->path, &own->options, &watch, error));
    int32_t code = follow_changes(cli, watch, error);
    thaw_watch_close(watch);
    return code;
}

#define FS_COMMAND(word, paths, least, most, function, ...)                                        \
    .name = "fs " word, .usage = "SANDBOX " paths " [OPTIONS]", .min_operands = 1 + (least),       \
    .max_operands = 1 + (most), .vm = NAMED_SANDBOX, .run = (function),                            \
    OWN_STATE(struct fs_state, .options.size = sizeof(thaw_file_options)),                         \
    .options = {user_option, wait_option, __VA_ARGS__}

const struct command fs_ls_entry = {
    FS_COMMAND("ls", "[PATH]", 0, 1, list_files, json_option),
    .summary = "list a directory in a sandbox",
    .help = "Lists a directory. Relative paths start at the sandbox's working directory.\n\n"
            "Examples:\n  thaw fs ls box /etc",
};

const struct command fs_stat_entry = {
    FS_COMMAND("stat", "PATH", 1, 1, stat_file, json_option),
    .summary = "describe a file in a sandbox",
    .help = "Describes PATH itself, without following a last link.\n\n"
            "Examples:\n  thaw fs stat box /bin/sh --json",
};

const struct command fs_read_entry = {
    FS_COMMAND("read", "PATH", 1, 1, read_file, NULL),
    .summary = "copy a sandbox's file to stdout",
    .help = "Copies a file to stdout.\n\nExamples:\n  thaw fs read box /etc/os-release",
};

const struct command fs_write_entry = {
    FS_COMMAND("write", "PATH", 1, 1, write_file, making_options, append_option),
    .summary = "copy stdin to a file in a sandbox",
    .help = "Copies stdin to a file, which is made or replaced.\n\n"
            "Examples:\n  thaw fs write box -p --mode 755 /opt/bin/job <job.sh",
};

const struct command fs_mkdir_entry = {
    FS_COMMAND("mkdir", "PATH", 1, 1, make_directory, making_options),
    .summary = "make a directory in a sandbox",
    .help = "Makes a directory.\n\nExamples:\n  thaw fs mkdir box -p /srv/data/in",
};

const struct command fs_mv_entry = {
    FS_COMMAND("mv", "FROM TO", 2, 2, move_file, NULL),
    .summary = "rename a file in a sandbox",
    .help = "Renames a file or a directory.\n\nExamples:\n  thaw fs mv box draft.txt final.txt",
};

const struct command fs_rm_entry = {
    FS_COMMAND("rm", "PATH", 1, 1, remove_file, recursive_option),
    .summary = "remove a file or a tree in a sandbox",
    .help = "Removes a file or an empty directory, or with -r a tree.\n\n"
            "Examples:\n  thaw fs rm box -r /srv/data",
};

const struct command fs_watch_entry = {
    FS_COMMAND("watch", "[PATH]", 0, 1, watch_files, recursive_option, json_option),
    .summary = "print the changes in a sandbox's directory",
    .help = "Keeps the sandbox running until Ctrl-C, and prints a line for each change that its\n"
            "background commands make in a directory.\n\n"
            "Examples:\n  thaw fs watch box -r /srv",
};
