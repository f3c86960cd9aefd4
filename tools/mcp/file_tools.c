/* read_file, write_file and list_files. */
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "base/utf8.h"
#include "tools/mcp/tool.h"

#define MAX_OFFSET (1ULL << 30)
#define LINE_NUMBER_BYTES 16
#define PIECE_BYTES (64 << 10)
#define CANCEL_CHECK_MS 100
#define NOT_TEXT "this is not text; examine it with run_command or run_python"

thaw_file_options options_with(uint32_t flags)
{
    return (thaw_file_options){
        .size = sizeof(thaw_file_options), .flags = flags, .timeout_ms = time_left_ms()};
}

int32_t find_file(struct invocation *cli, const json_t *arguments, char path[PATH_MAX],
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

int32_t read_beyond(thaw_file *file, uint64_t *skip, uint64_t limit, struct buffer *content,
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
        return fail_invalid(error, NOT_TEXT);
    } else if (content->length > reply->limit) {
        size_t shown = utf8_whole_length(buffer_text(content), reply->limit);
        reply_add(reply, buffer_text(content), shown);
        reply_note(reply, "cut: the file goes on at offset %" PRIu64, offset + shown);
    } else {
        reply_add(reply, buffer_text(content), content->length);
    }
    return THAW_OK;
}

/* Numbers lines from 1. */
struct line_reader {
    uint64_t first;
    uint64_t last;
    uint64_t number; /* of the line that is being read */
    uint64_t offset; /* of the next byte */
    struct buffer line;
    bool is_done;
};

static void finish_line(struct line_reader *reader, struct reply *reply)
{
    if (reader->line.length > 0) {
        AUTO_FREE char *number = formatted("%6" PRIu64 "\t", reader->number);
        reply_add(reply, number, strlen(number));
        reply_add(reply, reader->line.data, reader->line.length);
    }
    reader->line.length = 0;
    reader->number++;
}

static void cut_lines(struct line_reader *reader, struct reply *reply)
{
    reader->is_done = true;
    if (reply->length > 0 || reader->number > reader->last)
        reply_note(reply, "the file goes on at line %" PRIu64, reader->number);
    else
        reply_note(reply, "line %" PRIu64 " is too long; read it by offset, from %" PRIu64,
                   reader->number, reader->offset - reader->line.length);
}

static void take_byte(struct line_reader *reader, char byte, struct reply *reply)
{
    if (reader->number > reader->last ||
        reply->length + reader->line.length + LINE_NUMBER_BYTES >= reply->limit) {
        cut_lines(reader, reply);
        return;
    }
    reader->offset++;
    if (reader->number >= reader->first)
        buffer_add(&reader->line, &byte, 1);
    if (byte == '\n')
        finish_line(reader, reply);
}

static int32_t show_lines(thaw_file *file, struct line_reader *reader, struct reply *reply,
                          thaw_error *error)
{
    char piece[PIECE_BYTES];
    char previous = '\n';
    for (uint64_t length = 1; length > 0 && !reader->is_done;) {
        TRY(read_piece(file, piece, &length, error));
        if (memchr(piece, '\0', length))
            return fail_invalid(error, NOT_TEXT);
        for (size_t i = 0; i < length && !reader->is_done; i++)
            take_byte(reader, previous = piece[i], reply);
    }
    if (!reader->is_done && previous != '\n')
        finish_line(reader, reply);
    if (!reader->is_done && reply->length == 0)
        reply_note(reply, "the file has %" PRIu64 " lines", reader->number - 1);
    return THAW_OK;
}

static uint64_t count_argument(const json_t *arguments, const char *name, uint64_t otherwise)
{
    return (uint64_t)MIN(json_number_value(json_object_get(arguments, name)), UINT32_MAX)
               ?: otherwise;
}

static int32_t read_file(struct invocation *cli, const json_t *arguments, struct reply *reply,
                         thaw_error *error)
{
    double offset = json_number_value(json_object_get(arguments, "offset"));
    if (offset > MAX_OFFSET)
        return fail_invalid(error, "the offset is above 1 GiB; use run_command with tail -c");
    bool is_by_lines = json_is_number(json_object_get(arguments, "start_line")) ||
                       json_is_number(json_object_get(arguments, "line_count"));
    if (is_by_lines && offset > 0)
        return fail_invalid(error, "give either 'offset', or 'start_line' and 'line_count'");
    struct line_reader lines = {.first = count_argument(arguments, "start_line", 1), .number = 1};
    lines.last = lines.first + count_argument(arguments, "line_count", UINT32_MAX) - 1;
    char path[PATH_MAX];
    TRY(find_file(cli, arguments, path, error));
    thaw_file_options options = options_with(0);
    thaw_file *file;
    struct buffer content = {0};
    TRY(thaw_file_open(cli->sandbox, path, &options, &file, error));
    int32_t code = is_by_lines ? show_lines(file, &lines, reply, error)
                               : show_file(file, (uint64_t)offset, &content, reply, error);
    buffer_free(&lines.line);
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
            {"start_line", PARAMETER_NUMBER, false,
             "Read numbered lines from this one; the first is 1."},
            {"line_count", PARAMETER_NUMBER, false, "Read at most this many numbered lines."},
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
    if (switch_argument(arguments, "append"))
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
