/* Downloads and uploads. Both pass through in pieces, whatever their size. */
#define ZLIB_CONST
#include <ctype.h>
#include <zlib.h>

#include "tools/server/request.h"

#define PIECE_SIZE (64 << 10)
#define GZIP_WINDOW_BITS (MAX_WBITS + 16)
#define METADATA_HEADER "X-Metadata-"
#define MULTIPART "multipart/form-data"
/* Node, the browsers and curl begin a boundary with a dash, and httpx with a hexadecimal digit. */
#define WHATWG_BOUNDARY "boundary=-"

struct upload {
    struct MHD_PostProcessor *form; /* NULL if the body is the file itself */
    bool is_gzip;
    bool is_gzip_whole;
    z_stream gzip;
    thaw_file *file;
    char *name; /* as the form has it */
    uint64_t length;
};

static void close_download(struct request *request)
{
    thaw_file_close(request->state);
}

/* For a browser that follows a signed URL. The escapes keep any name harmless. */
static void name_download(struct request *request, const char *name)
{
    AUTO_BUFFER struct buffer value = {0};
    buffer_add_text(&value, "inline; filename*=utf-8''");
    for (; *name; name++)
        buffer_print(&value, isalnum((uint8_t)*name) || *name == '.' ? "%c" : "%%%02X",
                     (uint8_t)*name);
    request_add_header(request, "Content-Disposition", buffer_text(&value));
}

int32_t start_download(struct request *request, thaw_error *error)
{
    thaw_file_options options = file_options(request, 0);
    thaw_file *file;
    AUTO_FREE char *path = NULL;
    TRY(resolve_path(request, request_query(request, "path"), &path, error));
    TRY(thaw_file_open(request->sandbox, path, &options, &file, error));
    request->state = file;
    request->release = close_download;
    name_download(request, basename(path));
    return THAW_OK;
}

int32_t relay_download(struct request *request, thaw_error *error)
{
    char piece[PIECE_SIZE];
    uint64_t length;
    TRY(thaw_file_read(request->state, piece, sizeof piece, GUEST_TIMEOUT_MS, &length, error));
    buffer_add(&request->output, piece, length);
    request->is_finished = length == 0;
    return THAW_OK;
}

static int32_t finish_file(struct upload *upload, thaw_error *error)
{
    int32_t status =
        upload->file ? thaw_file_finish(upload->file, GUEST_TIMEOUT_MS, error) : THAW_OK;
    thaw_file_close(upload->file);
    upload->file = NULL;
    return status;
}

static enum MHD_Result note_metadata(void *metadata, enum MHD_ValueKind kind, const char *name,
                                     const char *value)
{
    (void)kind;
    size_t skipped = strlen(METADATA_HEADER);
    if (strncasecmp(name, METADATA_HEADER, skipped) != 0 || !name[skipped])
        return MHD_YES;
    AUTO_FREE char *key = allocated(strdup(name + skipped));
    for (char *at = key; *at; at++)
        *at = (char)tolower((uint8_t)*at);
    json_object_set_new(metadata, key, json_from_text(value ?: ""));
    return MHD_YES;
}

static int32_t create_file(struct request *request, const char *path, const json_t *metadata,
                           thaw_error *error)
{
    struct upload *upload = request->state;
    thaw_file_options options = file_options(request, THAW_FILE_PARENTS);
    json_auto_t *pairs = NULL;
    TRY(read_variables(metadata, &pairs, error));
    AUTO_FREE const char **attributes = string_list(pairs);
    options.attributes = attributes;
    return thaw_file_create(request->sandbox, path, &options, &upload->file, error);
}

static int32_t begin_file(struct request *request, const char *name, thaw_error *error)
{
    struct upload *upload = request->state;
    json_auto_t *metadata = allocated(json_object());
    AUTO_FREE char *path = NULL;
    TRY(finish_file(upload, error));
    if (!*name)
        return fail_invalid(error, "the upload has no path");
    if (name[strlen(name) - 1] == '/')
        return fail_invalid(error, "the path of a file must not end with '/'");
    TRY(resolve_path(request, name, &path, error));
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND, note_metadata, metadata);
    TRY(create_file(request, path, metadata, error));
    upload->length = 0;
    json_array_append_new(request->reply,
                          json_pack("{s:o, s:s, s:o, s:O*}", "name", json_from_text(basename(path)),
                                    "type", "file", "path", json_from_text(path), "metadata",
                                    json_object_size(metadata) ? metadata : NULL));
    return THAW_OK;
}

static int32_t write_piece(struct upload *upload, const char *bytes, size_t length,
                           thaw_error *error)
{
    upload->length += length;
    if (upload->length > (uint64_t)server.max_upload_bytes)
        return fail(error, THAW_E_LIMIT, "a file may have at most %s (--max-upload)",
                    size_text(server.max_upload_bytes).text);
    for (uint64_t done = 0, written = 0; done < length; done += written)
        TRY(thaw_file_write(upload->file, bytes + done, length - done, GUEST_TIMEOUT_MS, &written,
                            error));
    return THAW_OK;
}

static int32_t write_gzip(struct upload *upload, const char *bytes, size_t length,
                          thaw_error *error)
{
    z_stream *gzip = &upload->gzip;
    uint8_t piece[PIECE_SIZE];
    gzip->next_in = (const uint8_t *)bytes;
    gzip->avail_in = (uInt)length;
    do {
        if (upload->is_gzip_whole)
            inflateReset(gzip);
        gzip->next_out = piece;
        gzip->avail_out = sizeof piece;
        int result = inflate(gzip, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            return fail_invalid(error, "the upload is not valid gzip");
        upload->is_gzip_whole = result == Z_STREAM_END;
        TRY(write_piece(upload, (const char *)piece, sizeof piece - gzip->avail_out, error));
    } while (gzip->avail_in > 0 || (gzip->avail_out == 0 && !upload->is_gzip_whole));
    return THAW_OK;
}

static int32_t begin_part(struct request *request, const char *escaped, thaw_error *error)
{
    const char *path = request_query(request, "path");
    if (path && json_array_size(request->reply))
        return fail_invalid(error, "an upload with a 'path' takes only one file");
    if (path)
        return begin_file(request, path, error);
    bool is_whatwg = strstr(request_header(request, "Content-Type"), WHATWG_BOUNDARY);
    AUTO_FREE char *name = NULL;
    TRY(decode_form_name(escaped, is_whatwg, &name, error));
    return begin_file(request, name, error);
}

static int32_t take_part(struct request *request, const char *name, const char *bytes,
                         uint64_t offset, size_t length, thaw_error *error)
{
    struct upload *upload = request->state;
    /* A part may begin with an empty piece, so offset 0 can come twice. */
    if (!upload->file || (offset == 0 && (upload->length || strcmp(name, upload->name) != 0))) {
        free(upload->name);
        upload->name = allocated(strdup(name));
        TRY(begin_part(request, name, error));
    }
    return write_piece(upload, bytes, length, error);
}

static enum MHD_Result on_part(void *context, enum MHD_ValueKind kind, const char *field,
                               const char *name, const char *type, const char *encoding,
                               const char *bytes, uint64_t offset, size_t length)
{
    (void)kind, (void)type, (void)encoding;
    struct request *request = context;
    thaw_error *error = &request->failure;
    if (field && strcmp(field, "file") == 0 && !error->code)
        error->code = take_part(request, name ?: "", bytes, offset, length, error);
    return error->code ? MHD_NO : MHD_YES;
}

static void free_upload(struct request *request)
{
    struct upload *upload = request->state;
    if (upload->form)
        MHD_destroy_post_processor(upload->form);
    inflateEnd(&upload->gzip);
    thaw_file_close(upload->file);
    free(upload->name);
    free(upload);
}

static int32_t begin_upload(struct request *request, thaw_error *error)
{
    if (request->state)
        return THAW_OK;
    TRY(enter_sandbox(request, error));
    struct upload *upload = request->state = allocate(sizeof *upload);
    request->release = free_upload;
    request->reply = allocated(json_array());

    const char *encoding = request_header(request, "Content-Encoding") ?: "identity";
    bool is_form =
        !strncasecmp(request_header(request, "Content-Type") ?: "", MULTIPART, strlen(MULTIPART));
    upload->is_gzip = !is_form && strcasecmp(encoding, "gzip") == 0;
    if (!upload->is_gzip && strcasecmp(encoding, "identity") != 0)
        return fail_invalid(error, "this upload cannot have the encoding '%s'", encoding);
    if (upload->is_gzip && inflateInit2(&upload->gzip, GZIP_WINDOW_BITS) != Z_OK)
        return fail(error, THAW_E_SYSTEM, "cannot start to read gzip");
    if (!is_form)
        return begin_file(request, request_query(request, "path") ?: "", error);
    upload->form = MHD_create_post_processor(request->connection, PIECE_SIZE, on_part, request);
    return upload->form ? THAW_OK : fail_invalid(error, "the form has no boundary");
}

int32_t receive_upload(struct request *request, const char *bytes, size_t length, thaw_error *error)
{
    TRY(begin_upload(request, error));
    struct upload *upload = request->state;
    if (!upload->form)
        return (upload->is_gzip ? write_gzip : write_piece)(upload, bytes, length, error);
    if (MHD_post_process(upload->form, bytes, length) == MHD_YES)
        return THAW_OK;
    return request->failure.code ?: fail_invalid(error, "the form is malformed");
}

int32_t finish_upload(struct request *request, thaw_error *error)
{
    TRY(begin_upload(request, error));
    struct upload *upload = request->state;
    bool is_whole = upload->form ? MHD_destroy_post_processor(upload->form) == MHD_YES
                                 : !upload->is_gzip || upload->is_gzip_whole;
    upload->form = NULL;
    if (!is_whole || !upload->file)
        return fail_invalid(error, "the upload is cut short, or has no part named 'file'");
    return finish_file(upload, error);
}
