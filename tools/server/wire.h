/* The encodings of E2B's protocols. These functions see raw input and touch no other state. */
#ifndef TOOLS_SERVER_WIRE_H
#define TOOLS_SERVER_WIRE_H

#include "thaw.h"
#include "tools/common/text.h"

#define ID_LENGTH 20

enum {
    FRAME_MESSAGE = 0,
    FRAME_END = 2,
};

/* No bytes at all count as an empty object. */
int32_t parse_object(const char *bytes, size_t length, json_t **object, thaw_error *error);

/*
 * Reads the Connect frame at `*offset` of `input`, and moves past it. Leaves `*message` NULL if the
 * frame is not whole yet.
 */
int32_t take_frame(const struct buffer *input, size_t *offset, uint64_t max_length,
                   json_t **message, thaw_error *error);

/* Each frees `value`. */
void add_frame(struct buffer *output, uint8_t flags, json_t *value);
void add_json_line(struct buffer *output, json_t *value);

int32_t decode_base64(const char *text, struct buffer *bytes, thaw_error *error);

/* RFC 3339. */
json_t *json_time(int64_t ms);
int32_t parse_time(const char *text, int64_t *ms, thaw_error *error);

/* Whether `metadata` has each pair of "KEY=VALUE&...", whose parts are URL-encoded twice. */
bool matches_metadata(const json_t *metadata, const char *query);

/* Drops "." and needless slashes, and each ".." with the name before it, as E2B's agent does. */
char *clean_path(const char *path);

/*
 * Undoes the escapes in a form's file name. Both SDKs write a quote and a line's end as %22, %0D
 * and %0A. httpx, unlike the WHATWG's FormData, also escapes other control characters and
 * backslashes.
 */
int32_t decode_form_name(const char *escaped, bool is_whatwg, char **name, thaw_error *error);

/* Reads a host of the form "PORT-ID.DOMAIN". */
bool parse_port_host(const char *host, uint16_t *port, char id[ID_LENGTH + 1]);

enum field_kind {
    FIELD_TEXT,
    FIELD_SWITCH,
    FIELD_NUMBER,
    FIELD_OBJECT,
    FIELD_LIST,
    FIELD_TEXT_LIST,
    FIELD_TEXT_MAP,
    /* For what is not supported: the only values that ask for nothing. */
    FIELD_ONLY_TRUE,
    FIELD_ONLY_EMPTY,
};

/* A table of these ends with {0}. */
struct field {
    const char *name;
    enum field_kind kind;
    json_int_t min;
    json_int_t max;
};

/* Refuses each member but null that `fields` does not allow, since ignoring it could mislead. */
int32_t check_fields(const json_t *object, const struct field *fields, thaw_error *error);

#endif
