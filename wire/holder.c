/* Writes and reads a holder's messages, as frames of wire/guest.h. */
#include "wire/holder.h"

#include <poll.h>
#include <stdio.h>

#include "base/io.h"
#include "base/util.h"
#include "wire/guest.h"

enum field_type {
    END_OF_FIELDS,
    NUMBER,
    TEXT,
    PATH,
    SECRET_VALUE,
    BYTES,
    TEXTS,
    RECORD,  /* a pointer to a struct that starts with its size */
    RECORDS, /* a list of those */
};

/* A field's tag is its place in its table. */
struct field {
    enum field_type type;
    size_t offset;
    size_t size;
    const struct record *inner;
};

struct record {
    size_t size;
    const struct field *fields;
};

/* NOLINTBEGIN(bugprone-sizeof-expression): a member may be a pointer to a struct */
#define NESTED(type, member, inner)                                                                \
    {                                                                                              \
        type, offsetof(OWNER, member), sizeof(((OWNER *)0)->member), inner                         \
    }
#define FIELD(type, member) NESTED(type, member, NULL)
#define FIELDS(...)                                                                                \
    {                                                                                              \
        sizeof(OWNER), (const struct field[])                                                      \
        {                                                                                          \
            __VA_ARGS__,                                                                           \
            {                                                                                      \
                0                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

#define OWNER thaw_secret
static const struct record secret_record =
    FIELDS(FIELD(NUMBER, flags), FIELD(TEXT, name), FIELD(TEXT, host), FIELD(TEXT, header),
           FIELD(SECRET_VALUE, value));
#undef OWNER

#define OWNER thaw_network_options
static const struct record network_record =
    FIELDS(FIELD(NUMBER, flags), FIELD(NUMBER, bytes_per_second), FIELD(TEXTS, allow),
           FIELD(TEXTS, deny), NESTED(RECORDS, secrets, &secret_record), FIELD(TEXTS, publish),
           FIELD(TEXT, resolver), FIELD(PATH, ca_file), FIELD(TEXT, tap), FIELD(TEXT, address),
           FIELD(TEXT, router), FIELD(TEXT, dns), FIELD(TEXT, proxy), FIELD(TEXT, no_proxy));
#undef OWNER

#define OWNER thaw_audit_options
static const struct record audit_record =
    FIELDS(FIELD(NUMBER, flags), FIELD(PATH, path), FIELD(NUMBER, max_bytes));
#undef OWNER

#define OWNER thaw_mount
static const struct record mount_record =
    FIELDS(FIELD(NUMBER, mode), FIELD(PATH, host_path), FIELD(TEXT, guest_path));
#undef OWNER

/* Those that a sandbox can be resumed with. */
#define OWNER thaw_sandbox_options
static const struct record options_record =
    FIELDS(FIELD(NUMBER, timeout_ms), FIELD(TEXTS, env), FIELD(TEXT, workdir), FIELD(TEXT, user),
           FIELD(NUMBER, max_output_bytes), FIELD(NUMBER, disk_bytes_per_second),
           FIELD(NUMBER, lifetime_ms), FIELD(NUMBER, idle_ms), FIELD(NUMBER, cpu_percent),
           FIELD(NUMBER, required_jail), FIELD(NUMBER, clear_limits),
           NESTED(RECORD, network, &network_record), NESTED(RECORD, audit, &audit_record),
           NESTED(RECORDS, mounts, &mount_record));
#undef OWNER

#define OWNER struct holder_message
static const struct record message_record =
    FIELDS(FIELD(NUMBER, code), FIELD(NUMBER, timeout_ms), FIELD(NUMBER, number), FIELD(TEXT, name),
           FIELD(TEXT, text), FIELD(TEXTS, words), FIELD(BYTES, bytes),
           NESTED(RECORD, options, &options_record));
#undef OWNER
/* NOLINTEND(bugprone-sizeof-expression) */

/* Within a list. */
#define ITEM_TAG 0

/* Where a field lies. Its type says which applies. */
union place {
    void *any;
    uint32_t *narrow;
    uint64_t *wide;
    const char **text;
    const char *const **texts;
    struct holder_bytes *bytes;
    const void **record;
    const void *const **records;
};

static union place place_of(const void *owner, const struct field *field)
{
    return (union place){(char *)owner + field->offset};
}

/* Both directions go as deep as the tables above nest, whatever a message holds. */
/* NOLINTBEGIN(misc-no-recursion) */

/* ---- Writing ---- */

static void put_fields(struct buffer *frame, const struct record *record, const void *owner,
                       size_t owner_size);

static void put_nested(struct buffer *frame, uint32_t tag, struct buffer *nested)
{
    if (nested->failed)
        frame->failed = true;
    else
        guest_put_bytes(frame, tag, nested->data + GUEST_HEADER_SIZE,
                        nested->length - GUEST_HEADER_SIZE);
    buffer_free(nested);
}

static void put_record(struct buffer *frame, uint32_t tag, const struct record *record,
                       const void *owner)
{
    struct buffer nested = {0};
    guest_begin(&nested, tag);
    put_fields(&nested, record, owner, *(const uint32_t *)owner);
    put_nested(frame, tag, &nested);
}

static void put_list(struct buffer *frame, uint32_t tag, const struct field *field,
                     union place place)
{
    struct buffer nested = {0};
    guest_begin(&nested, tag);
    if (field->type == TEXTS)
        guest_put_texts(&nested, ITEM_TAG, *place.texts);
    for (size_t i = 0; field->type == RECORDS && (*place.records)[i]; i++)
        put_record(&nested, ITEM_TAG, field->inner, (*place.records)[i]);
    put_nested(frame, tag, &nested);
}

static void put_path(struct buffer *frame, uint32_t tag, const char *path)
{
    if (!path || path[0] == '/') {
        guest_put_text(frame, tag, path);
        return;
    }
    AUTO_FREE char *here = getcwd(NULL, 0);
    AUTO_BUFFER struct buffer whole = {0};
    if (here)
        buffer_print(&whole, "%s/%s", here, path);
    frame->failed |= !here || whole.failed;
    guest_put_text(frame, tag, buffer_text(&whole));
}

static const char *value_of_secret(const thaw_secret *secret, const char *given)
{
    return given || !secret->name ? given : getenv(secret->name);
}

static void put_fields(struct buffer *frame, const struct record *record, const void *owner,
                       size_t owner_size)
{
    for (uint32_t tag = 0; record->fields[tag].type != END_OF_FIELDS; tag++) {
        const struct field *field = &record->fields[tag];
        union place place = place_of(owner, field);
        if (!range_fits(field->offset, field->size, owner_size))
            continue;
        if (field->type == NUMBER)
            guest_put_number(frame, tag,
                             field->size == sizeof *place.wide ? *place.wide : *place.narrow);
        else if (field->type == TEXT)
            guest_put_text(frame, tag, *place.text);
        else if (field->type == PATH)
            put_path(frame, tag, *place.text);
        else if (field->type == SECRET_VALUE)
            guest_put_text(frame, tag, value_of_secret(owner, *place.text));
        else if (field->type == BYTES && place.bytes->length > 0)
            guest_put_bytes(frame, tag, place.bytes->data, place.bytes->length);
        else if (field->type == RECORD && *place.record)
            put_record(frame, tag, field->inner, *place.record);
        else if ((field->type == TEXTS || field->type == RECORDS) && *place.record)
            put_list(frame, tag, field, place);
    }
}

bool holder_send(int socket, const struct holder_message *message, deadline_t deadline)
{
    AUTO_BUFFER struct buffer frame = {0};
    guest_begin(&frame, message->type);
    put_fields(&frame, &message_record, message, sizeof *message);
    errno = EMSGSIZE;
    return !frame.failed && io_send_all(socket, frame.data, frame.length, deadline);
}

/* ---- Reading. When memory runs out, the inbox's list of allocations has failed. ---- */

static void read_fields(struct holder_inbox *inbox, const struct guest_frame *frame,
                        const struct record *record, void *owner);

static void *keep(struct holder_inbox *inbox, void *memory)
{
    inbox->allocations.failed |= !memory;
    buffer_add(&inbox->allocations, &memory, sizeof memory);
    if (!inbox->allocations.failed)
        return memory;
    free(memory);
    return NULL;
}

static const void *read_record(struct holder_inbox *inbox, const struct guest_frame *frame,
                               const struct record *record)
{
    uint32_t *owner = keep(inbox, calloc(1, record->size));
    if (owner) {
        *owner = (uint32_t)record->size;
        read_fields(inbox, frame, record, owner);
    }
    return owner;
}

static const void *const *read_records(struct holder_inbox *inbox, struct guest_frame rest,
                                       const struct record *record)
{
    const void **list = keep(inbox, calloc(rest.length / GUEST_HEADER_SIZE + 1, sizeof *list));
    struct guest_frame item;
    for (size_t i = 0; list && guest_split(&rest, &item); i++)
        list[i] = read_record(inbox, &item, record);
    return list;
}

static void read_fields(struct holder_inbox *inbox, const struct guest_frame *frame,
                        const struct record *record, void *owner)
{
    for (uint32_t tag = 0; record->fields[tag].type != END_OF_FIELDS; tag++) {
        const struct field *field = &record->fields[tag];
        union place place = place_of(owner, field);
        struct guest_frame found;
        if (!guest_field(frame, tag, &found))
            continue;
        if (field->type == NUMBER && field->size == sizeof *place.wide)
            *place.wide = guest_number(frame, tag);
        else if (field->type == NUMBER)
            *place.narrow = (uint32_t)guest_number(frame, tag);
        else if (field->type == BYTES)
            *place.bytes = (struct holder_bytes){found.data, found.length};
        else if (field->type == TEXTS)
            *place.texts = keep(inbox, guest_texts(&found, ITEM_TAG));
        else if (field->type == RECORD)
            *place.record = read_record(inbox, &found, field->inner);
        else if (field->type == RECORDS)
            *place.records = read_records(inbox, found, field->inner);
        else
            *place.text = guest_text(frame, tag);
    }
}

/* NOLINTEND(misc-no-recursion) */

bool holder_receive(int socket, struct holder_inbox *inbox, struct holder_message *message,
                    deadline_t deadline)
{
    struct guest_frame frame;
    enum guest_read result;
    while ((result = guest_read(socket, &inbox->input, &frame)) == GUEST_READ_WAIT) {
        if (!io_wait(socket, POLLIN, deadline))
            return false;
    }
    if (result != GUEST_READ_FRAME) {
        errno = result == GUEST_READ_CLOSED ? ECONNRESET : EPROTO;
        return false;
    }
    *message = (struct holder_message){.type = frame.type};
    read_fields(inbox, &frame, &message_record, message);
    errno = ENOMEM;
    return !inbox->allocations.failed;
}

void holder_inbox_free(struct holder_inbox *inbox)
{
    void **allocations = (void **)inbox->allocations.data;
    for (size_t i = 0; i < inbox->allocations.length / sizeof *allocations; i++)
        free(allocations[i]);
    buffer_free(&inbox->allocations);
    buffer_free(&inbox->input);
}
