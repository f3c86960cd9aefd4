/* edit_file. */
#include <string.h>

#include "tools/mcp/tool.h"

#define MAX_FILE_BYTES (16 * MIB)
#define MAX_LISTED_LINES 10
#define WRITE_TIMEOUT_MS 60000

struct edit {
    struct buffer old;
    struct buffer new;
    struct buffer before;
    struct buffer after;
    struct buffer lines; /* where the first matches start, as text */
    size_t count;
};

static void free_edit(struct edit *edit)
{
    buffer_free(&edit->old);
    buffer_free(&edit->new);
    buffer_free(&edit->before);
    buffer_free(&edit->after);
    buffer_free(&edit->lines);
}

static int32_t read_whole(struct invocation *cli, const char *path, struct buffer *content,
                          thaw_error *error)
{
    thaw_file_options options = options_with(0);
    thaw_file *file;
    TRY(thaw_file_open(cli->sandbox, path, &options, &file, error));
    int32_t code = read_beyond(file, &(uint64_t){0}, MAX_FILE_BYTES, content, error);
    thaw_file_close(file);
    if (code == THAW_OK && content->length > MAX_FILE_BYTES)
        return fail(error, THAW_E_LIMIT, "the file is over 16 MiB; change it with run_command");
    return code;
}

/* Neither a cancellation nor the call's deadline may leave half a file. */
static int32_t write_whole(struct invocation *cli, const char *path, const struct buffer *content,
                           thaw_error *error)
{
    thaw_file *file;
    int32_t code = THAW_OK;
    TRY(thaw_file_create(cli->sandbox, path, NULL, &file, error));
    for (uint64_t done = 0, sent = 0; code == THAW_OK && done < content->length; done += sent)
        code = thaw_file_write(file, content->data + done, content->length - done, WRITE_TIMEOUT_MS,
                               &sent, error);
    if (code == THAW_OK)
        code = thaw_file_finish(file, WRITE_TIMEOUT_MS, error);
    thaw_file_close(file);
    return code;
}

static bool has_only_crlf(const struct buffer *text)
{
    size_t count = 0;
    for (size_t i = 0; i < text->length; i++) {
        if (text->data[i] == '\n' && (i == 0 || text->data[i - 1] != '\r'))
            return false;
        count += text->data[i] == '\n';
    }
    return count > 0;
}

/* A model writes LF, whatever the file has. */
static void take_text(struct buffer *to, const json_t *given, bool as_crlf)
{
    const char *text = json_string_value(given);
    for (size_t i = 0; i < json_string_length(given); i++) {
        buffer_add(to, "\r", as_crlf && text[i] == '\n' && (i == 0 || text[i - 1] != '\r'));
        buffer_add(to, text + i, 1);
    }
}

static size_t count_line_ends(const uint8_t *from, const uint8_t *to)
{
    size_t count = 0;
    for (; from < to; from++)
        count += *from == '\n';
    return count;
}

static int32_t replace_all(struct edit *edit, thaw_error *error)
{
    const uint8_t *rest = (const uint8_t *)buffer_text(&edit->before);
    const uint8_t *end = rest + edit->before.length;
    size_t line = 1;
    for (const uint8_t *match;
         (match = memmem(rest, end - rest, edit->old.data, edit->old.length));) {
        line += count_line_ends(rest, match);
        if (edit->count < MAX_LISTED_LINES)
            buffer_print(&edit->lines, "%s%zu", edit->count ? ", " : "", line);
        else if (edit->count == MAX_LISTED_LINES)
            buffer_add_text(&edit->lines, " and more");
        edit->count++;
        buffer_add(&edit->after, rest, match - rest);
        buffer_add(&edit->after, edit->new.data, edit->new.length);
        rest = match + edit->old.length;
        line += count_line_ends(match, rest);
        if (edit->after.length > 2 * MAX_FILE_BYTES)
            return fail(error, THAW_E_LIMIT, "the file would grow past 32 MiB");
    }
    buffer_add(&edit->after, rest, end - rest);
    return THAW_OK;
}

static int32_t edit_file(struct invocation *cli, const json_t *arguments, struct reply *reply,
                         thaw_error *error)
{
    __attribute__((cleanup(free_edit))) struct edit edit = {0};
    char path[PATH_MAX];
    if (json_string_length(json_object_get(arguments, "old_text")) == 0)
        return fail_invalid(error, "'old_text' is empty; write_file makes a file, or adds to one");
    TRY(find_file(cli, arguments, path, error));
    TRY(read_whole(cli, path, &edit.before, error));
    bool is_crlf = has_only_crlf(&edit.before);
    take_text(&edit.old, json_object_get(arguments, "old_text"), is_crlf);
    take_text(&edit.new, json_object_get(arguments, "new_text"), is_crlf);
    TRY(replace_all(&edit, error));
    if (edit.count == 0)
        return fail(
            error, THAW_E_NOT_FOUND,
            "'old_text' is not in the file; it must match exactly, with its spaces and tabs");
    if (edit.count > 1 && !switch_argument(arguments, "replace_all"))
        return fail_invalid(error,
                            "'old_text' is there %zu times, at lines %s; give more of the "
                            "text around it, or set replace_all",
                            edit.count, buffer_text(&edit.lines));
    int32_t code = write_whole(cli, path, &edit.after, error);
    /* After a full disk, the room that the old text took is free again. */
    if (code != THAW_OK)
        write_whole(cli, path, &edit.before, NULL);
    else
        reply_note(reply, "replaced at line%s %s", edit.count > 1 ? "s" : "",
                   buffer_text(&edit.lines));
    return code;
}

const struct tool edit_tool = {
    .name = "edit_file",
    .description =
        "Replaces an exact piece of text in a file. Unless replace_all is set, the piece "
        "must be there just once.",
    .parameters =
        {
            {"path", PARAMETER_TEXT, true, "The file."},
            {"old_text", PARAMETER_CONTENT, true, "The text as it is, without line numbers."},
            {"new_text", PARAMETER_CONTENT, true, "What takes its place."},
            {"replace_all", PARAMETER_SWITCH, false, "Replace it wherever it is."},
        },
    .run = edit_file,
};
