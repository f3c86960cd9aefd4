/* read_file, write_file and list_files. */
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "base/utf8.h"
#include "tools/mcp/tool.h"

#define MAX_OFFSET (1ULL << 30)
#define PIECE_BYTES (64 << 10)
#define CANCEL_CHECK_MS 100

static thaw_file_options options_with(uint32_t flags)
{
    return (thaw_file_options){
        .size = sizeof(thaw_file_options), .flags = flags, .timeout_ms = time_left_ms()};
}

static int32_t find_file(struct invocation *cli, const json_t *arguments, char path[PATH_MAX],
                         thaw_error *error)
{
    TRY(expand_home(cli, text_argument(arguments, "path"), path, error));
    return refuse_fifo(cli, path, error);
}

static int32_t read_piece(thaw_file *file, char *piece, uint64_t *length, thaw_error *error)
{
    TRY(check_deadline(error));
    int32_t code;
    while ((code = thaw_file_read(file, piece, PIECE_BYTES, 0, length, error)) == THAW_E_TIMEOUT)
        TRY(wait_for_guest(thaw_file_fd(file), POLLIN, error));
    return code;
}

/* Reads on until `content` holds more than `limit` bytes, or the file ends. */
static int32_t read_beyond(thaw_file *file, uint64_t *skip, uint64_t limit, struct buffer *content,
                           thaw_error *error)
{
    char piece[PIECE_BYTES];
    uint64_t length = 1;
    while (length && content->length <= limit) {
        TRY(read_piece(file, piece, &length, error));
        uint64_t skipped = MIN(*skip, length);
        *skip -= skipped;
        buffer_add(content, piece + skipped, length - skipped);
    }
    return THAW_OK;
}

static bool has_magic(const struct buffer *content, const char *magic)
{
    return content->length >= strlen(magic) &&
           memcmp(buffer_text(content), magic, strlen(magic)) == 0;
}

static int32_t show_file(thaw_file *file, uint64_t offset, struct buffer *content,
                         struct reply *reply, thaw_error *error)
{
    uint64_t skip = offset;
    TRY(read_beyond(file, &skip, reply->limit, content, error));
    const char *mime = has_magic(content, "\x89PNG\r\n")    ? "image/png"
                       : has_magic(content, "\xff\xd8\xff") ? "image/jpeg"
                                                            : NULL;
    if (mime && offset == 0) {
        if (content->length > reply->limit)
            TRY(read_beyond(file, &skip, MAX_IMAGE_BYTES, content, error));
        reply_add_image(reply, mime, buffer_text(content), content->length);
    } else if (content->length == 0) {
        reply_note(reply, offset ? "the file ends before this offset" : "the file is empty");
    } else if (memchr(buffer_text(content), '\0', MIN(content->length, reply->limit))) {
        return fail_invalid(error, "this is not text; examine it with run_command or run_python");
    } else if (content->length > reply->limit) {
        size_t shown = utf8_whole_length(buffer_text(content), reply->limit);
        reply_add(reply, buffer_text(content), shown);
        reply_note(reply, "cut: the file goes on at offset %" PRIu64, offset + shown);
    } else {
        reply_add(reply, buffer_text(content), content->length);
    }
    return THAW_OK;
}

static int32_t read_file(struct invocation *cli, const json_t *arguments, struct reply *reply,
                         thaw_error *error)
{
    double offset = json_number_value(json_object_get(arguments, "offset"));
    if (offset > MAX_OFFSET)
        return fail_invalid(error, "the offset is above 1 GiB; use run_command with tail -c");
    char path[PATH_MAX];
    TRY(find_file(cli, arguments, path, error));
    thaw_file_options options = options_with(0);
    thaw_file *file;
    struct buffer content = {0};
    TRY(thaw_file_open(cli->sandbox, path, &options, &file, error));
    int32_t code = show_file(file, (uint64_t)offset, &content, reply, error);
    buffer_free(&content);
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
        TRY(code);
        done += sent;
    }
    /* This waits first for room and then for the answer, so no one poll event will do. */
    while ((code = thaw_file_finish(file, CANCEL_CHECK_MS, error)) == THAW_E_TIMEOUT)
        TRY(check_deadline(error));
    return code;
}

static int32_t write_file(struct invocation *cli, const json_t *arguments, struct reply *reply,
                          thaw_error *error)
{
    const json_t *content = json_object_get(arguments, "content");
    char path[PATH_MAX];
    TRY(find_file(cli, arguments, path, error));
    thaw_file_options options = options_with(THAW_FILE_PARENTS);
    if (json_is_true(json_object_get(arguments, "append")))
        options.flags |= THAW_FILE_APPEND;
    thaw_file *file;
    TRY(thaw_file_create(cli->sandbox, path, &options, &file, error));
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

static int32_t list_files(struct invocation *cli, const json_t *arguments, struct reply *reply,
                          thaw_error *error)
{
    char path[PATH_MAX];
    TRY(expand_home(cli, text_argument(arguments, "path") ?: "", path, error));
    thaw_file_options options = options_with(0);
    TRY(thaw_file_list(cli->sandbox, *path ? path : ".", &options, add_entry, reply, error));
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
