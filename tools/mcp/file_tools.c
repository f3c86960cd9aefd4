/* read_file, write_file and list_files. */
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "tools/mcp/tool.h"

#define MAX_OFFSET (1ULL << 30)
#define PIECE_BYTES (64 << 10)
#define CANCEL_CHECK_MS 100

static thaw_file_options options_with(uint32_t flags)
{
    return (thaw_file_options){
        .size = sizeof(thaw_file_options), .flags = flags, .timeout_ms = time_left_ms()};
}

static int32_t find_file(const json_t *arguments, char path[PATH_MAX], thaw_error *error)
{
    CLI_TRY(expand_home(text_argument(arguments, "path"), path, error));
    return refuse_fifo(path, error);
}

static int32_t read_piece(thaw_file *file, char *piece, uint64_t *length, thaw_error *error)
{
    CLI_TRY(check_deadline(error));
    int32_t code;
    while ((code = thaw_file_read(file, piece, PIECE_BYTES, 0, length, error)) == THAW_E_TIMEOUT)
        CLI_TRY(wait_for_guest(thaw_file_fd(file), POLLIN, error));
    return code;
}

/* Reads on until `content` holds more than `limit` bytes, or the file ends. */
static int32_t read_beyond(thaw_file *file, uint64_t *skip, uint64_t limit,
                           struct byte_buffer *content, thaw_error *error)
{
    char piece[PIECE_BYTES];
    uint64_t length = 1;
    while (length && content->length <= limit) {
        CLI_TRY(read_piece(file, piece, &length, error));
        uint64_t skipped = MIN(*skip, length);
        *skip -= skipped;
        byte_buffer_add(content, piece + skipped, length - skipped);
    }
    return THAW_OK;
}

static bool starts_with(const struct byte_buffer *content, const char *magic)
{
    return content->length >= strlen(magic) && memcmp(content->bytes, magic, strlen(magic)) == 0;
}

static int32_t show_file(thaw_file *file, uint64_t offset, struct byte_buffer *content,
                         struct reply *reply, thaw_error *error)
{
    uint64_t skip = offset;
    CLI_TRY(read_beyond(file, &skip, reply_limit, content, error));
    const char *mime = starts_with(content, "\x89PNG\r\n")    ? "image/png"
                       : starts_with(content, "\xff\xd8\xff") ? "image/jpeg"
                                                              : NULL;
    if (mime && offset == 0) {
        if (content->length > reply_limit)
            CLI_TRY(read_beyond(file, &skip, MAX_IMAGE_BYTES, content, error));
        reply_add_image(reply, mime, content->bytes, content->length);
    } else if (content->length == 0) {
        reply_note(reply, offset ? "the file ends before this offset" : "the file is empty");
    } else if (memchr(content->bytes, '\0', MIN(content->length, reply_limit))) {
        return cli_refuse(error, "this is not text; examine it with run_command or run_python");
    } else if (content->length > reply_limit) {
        size_t shown = whole_characters(content->bytes, reply_limit);
        reply_add(reply, content->bytes, shown);
        reply_note(reply, "cut: the file goes on at offset %" PRIu64, offset + shown);
    } else {
        reply_add(reply, content->bytes, content->length);
    }
    return THAW_OK;
}

static int32_t read_file(const json_t *arguments, struct reply *reply, thaw_error *error)
{
    double offset = json_number_value(json_object_get(arguments, "offset"));
    if (offset > MAX_OFFSET)
        return cli_refuse(error, "the offset is above 1 GiB; use run_command with tail -c");
    char path[PATH_MAX];
    CLI_TRY(find_file(arguments, path, error));
    thaw_file_options options = options_with(0);
    thaw_file *file;
    struct byte_buffer content = {0};
    CLI_TRY(thaw_file_open(cli.sandbox, path, &options, &file, error));
    int32_t code = show_file(file, (uint64_t)offset, &content, reply, error);
    byte_buffer_clear(&content);
    thaw_file_close(file);
    return code;
}

const struct tool read_tool = {
    .name = "read_file",
    .description = "Reads a text file, or a PNG or JPEG image, in the sandbox.",
    .parameters =
        {
            {"path", PARAMETER_TEXT, true, "The file."},
            {"offset", PARAMETER_NUMBER, false, "The byte to start at, to go on after a cut."},
        },
    .read_only = true,
    .run = read_file,
};

static int32_t store_text(thaw_file *file, const char *text, size_t length, thaw_error *error)
{
    int32_t code;
    for (uint64_t done = 0; done < length;) {
        uint64_t sent = 0;
        code = thaw_file_write(file, text + done, length - done, 0, &sent, error);
        if (code == THAW_E_TIMEOUT)
            code = wait_for_guest(thaw_file_fd(file), POLLIN | POLLOUT, error);
        CLI_TRY(code);
        done += sent;
    }
    /* This waits first for room and then for the answer, so no one poll event will do. */
    while ((code = thaw_file_finish(file, CANCEL_CHECK_MS, error)) == THAW_E_TIMEOUT)
        CLI_TRY(check_deadline(error));
    return code;
}

static int32_t write_file(const json_t *arguments, struct reply *reply, thaw_error *error)
{
    const json_t *content = json_object_get(arguments, "content");
    char path[PATH_MAX];
    CLI_TRY(find_file(arguments, path, error));
    thaw_file_options options = options_with(THAW_FILE_PARENTS);
    if (json_is_true(json_object_get(arguments, "append")))
        options.flags |= THAW_FILE_APPEND;
    thaw_file *file;
    CLI_TRY(thaw_file_create(cli.sandbox, path, &options, &file, error));
    int32_t code = store_text(file, json_string_value(content), json_string_length(content), error);
    thaw_file_close(file);
    if (code == THAW_OK)
        reply_note(reply, "wrote %zu bytes", json_string_length(content));
    return code;
}

const struct tool write_tool = {
    .name = "write_file",
    .description = "Makes or replaces a file in the sandbox, and the directories above it.",
    .parameters =
        {
            {"path", PARAMETER_TEXT, true, "The file."},
            {"content", PARAMETER_CONTENT, true, "Its text."},
            {"append", PARAMETER_SWITCH, false, "Add to the end of the file."},
        },
    .run = write_file,
};

static void add_entry(void *reply, const thaw_file_info *info)
{
    char facts[64];
    snprintf(facts, sizeof facts, "%s %10" PRIu64 " ", mode_text(info->mode).text, info->length);
    reply_add_line(reply, facts, strlen(facts));
    reply_add(reply, info->name, strlen(info->name));
    reply_add(reply, "/", S_ISDIR(info->mode));
    if (info->link_target) {
        reply_add(reply, " -> ", strlen(" -> "));
        reply_add(reply, info->link_target, strlen(info->link_target));
    }
}

static int32_t list_files(const json_t *arguments, struct reply *reply, thaw_error *error)
{
    char path[PATH_MAX];
    CLI_TRY(expand_home(text_argument(arguments, "path") ?: "", path, error));
    thaw_file_options options = options_with(0);
    CLI_TRY(thaw_file_list(cli.sandbox, *path ? path : ".", &options, add_entry, reply, error));
    if (!reply->length)
        reply_note(reply, "the directory is empty");
    return THAW_OK;
}

const struct tool list_tool = {
    .name = "list_files",
    .description = "Lists a directory in the sandbox, with modes and sizes.",
    .parameters = {{"path", PARAMETER_TEXT, false, "The directory; by default the working one."}},
    .read_only = true,
    .run = list_files,
};
