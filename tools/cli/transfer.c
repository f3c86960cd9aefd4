/* The commands that move stored state to another host through a pipe, and take it in there. */
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/io.h"
#include "tools/common/command.h"
#include "tools/common/signals.h"
#include "tools/common/text.h"

#define STANDARD_STREAM "-"
#define LIST_SIZE_MAX (64 * MIB)
#define LIST_PIECE_SIZE (64 * KIB)

struct send_choices {
    const char *except;
    uint32_t flags;
};
#define OWN(member) struct send_choices, member

static int32_t list_layers(struct invocation *cli, thaw_error *error)
{
    AUTO_FREE char *list = NULL;
    TRY(thaw_store_layers(cli->store, cli->operands.words, &list, error));
    fputs(list, stdout);
    return THAW_OK;
}

const struct command layers_entry = {
    .name = "layers",
    .usage = "[NAME...]",
    .summary = "list the layers that another host need not send",
    .help = "Prints the layers of each NAME, or of the whole store, for 'thaw send --except'.\n\n"
            "Examples:\n"
            "  thaw layers prepared > prepared.layers",
    .max_operands = UNLIMITED,
    .run = list_layers,
};

struct input {
    int fd;
    int ending_signal;
};

static void close_input(struct input *input)
{
    close_fd(&input->fd);
}
#define AUTO_INPUT __attribute__((cleanup(close_input)))

static int32_t open_input(const char *path, struct input *input, thaw_error *error)
{
    bool is_stdin = strcmp(path, STANDARD_STREAM) == 0;
    if (is_stdin && isatty(STDIN_FILENO))
        return fail_invalid(error, "stdin is a terminal, and must be a pipe or a file");
    input->fd =
        is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    return input->fd < 0 ? fail_system(error, "cannot read %s", path) : THAW_OK;
}

/* After catch_signals, a signal makes this fail, so that the library takes back what it wrote. */
static int64_t read_input(void *context, void *data, uint64_t capacity)
{
    struct input *input = context;
    for (;;) {
        struct pollfd watched = {.fd = input->fd, .events = POLLIN};
        poll_or_signal(&watched, 1, THAW_FOREVER);
        int number = next_signal();
        if (number && number != SIGWINCH) {
            input->ending_signal = number;
            return -EINTR;
        }
        if (!watched.revents)
            continue;
        ssize_t count = read(input->fd, data, capacity);
        if (count >= 0 || (errno != EINTR && errno != EAGAIN))
            return count < 0 ? -errno : count;
    }
}

static int32_t read_list(const char *path, struct buffer *list, thaw_error *error)
{
    AUTO_INPUT struct input input = {.fd = -1};
    TRY(open_input(path, &input, error));
    for (;;) {
        int64_t count = read_input(&input, buffer_reserve(list, LIST_PIECE_SIZE), LIST_PIECE_SIZE);
        if (count == 0)
            return THAW_OK;
        if (count < 0)
            return fail_system(error, "cannot read %s", path);
        if (memchr(list->data + list->length, '\0', (size_t)count))
            return fail_invalid(error, "the list of layers is not text, or is UTF-16");
        list->length += (size_t)count;
        if (list->length > LIST_SIZE_MAX)
            return fail(error, THAW_E_LIMIT, "the list of layers is over %llu MiB",
                        LIST_SIZE_MAX / MIB);
    }
}

/* Its context is the count of what it has written. */
static int64_t write_stdout(void *context, const void *data, uint64_t length)
{
    ssize_t count;
    while ((count = write(STDOUT_FILENO, data, length)) < 0) {
        if (errno != EINTR && (errno != EAGAIN || !io_wait(STDOUT_FILENO, POLLOUT, DEADLINE_NEVER)))
            return -errno;
    }
    *(uint64_t *)context += (uint64_t)count;
    return count;
}

static int32_t send_name(struct invocation *cli, thaw_error *error)
{
    const struct send_choices *own = cli->own;
    const char *name = cli->operands.words[0];
    AUTO_BUFFER struct buffer except = {0};
    uint64_t sent_bytes = 0;
    if (isatty(STDOUT_FILENO))
        return fail_invalid(error, "stdout is a terminal, and must be a pipe or a file");
    if (own->except)
        TRY(read_list(own->except, &except, error));
    announce_wait(cli, name);
    TRY(thaw_store_send(cli->store, name, buffer_text(&except), own->flags, write_stdout,
                        &sent_bytes, cli->wait_ms, error));
    if (!(own->flags & THAW_SEND_STATE_ONLY))
        notice(cli, "sent '%s' in %s", name, size_text(sent_bytes).text);
    return THAW_OK;
}

static const struct flag send_options[] = {
    {"--except", "FILE", "leave out the layers that 'thaw layers' listed there; - is stdin",
     AS_TEXT(OWN(except))},
    {"--state-only", NULL, "leave out every layer, for 'thaw can-restore'",
     AS_BIT(OWN(flags), THAW_SEND_STATE_ONLY)},
    {"--uncompressed", NULL, "for a link that is faster than gzip",
     AS_BIT(OWN(flags), THAW_SEND_UNCOMPRESSED)},
    {0},
};

const struct command send_entry = {
    .name = "send",
    .usage = "NAME [OPTIONS]",
    .summary = "write what another store lacks of a snapshot to stdout",
    .help = "Writes an image, a snapshot or a sandbox as a stream for 'thaw receive'. Its layers\n"
            "arrive as they are, so the next stream can leave them out.\n\n"
            "Examples:\n"
            "  thaw send prepared | ssh host thaw receive prepared\n"
            "  ssh host thaw layers | thaw send box --except - | ssh host thaw receive moved",
    .options = {send_options, wait_option},
    .min_operands = 1,
    .max_operands = 1,
    OWN_STATE(struct send_choices, 0),
    .run = send_name,
};

static int32_t receive_from(struct invocation *cli, const char *path, const char *name,
                            uint32_t flags, thaw_error *error)
{
    AUTO_INPUT struct input input = {.fd = -1};
    TRY(open_input(path, &input, error));
    TRY(catch_signals(error));
    int32_t code = thaw_store_receive(cli->store, name, flags, read_input, &input, error);
    if (!input.ending_signal)
        return code;
    cli->status = STATUS_SIGNALED + input.ending_signal;
    return THAW_OK;
}

static int32_t receive(struct invocation *cli, thaw_error *error)
{
    return receive_from(cli, STANDARD_STREAM, cli->operands.words[0], 0, error);
}

const struct command receive_entry = {
    .name = "receive",
    .usage = "NEW",
    .summary = "store what 'thaw send' writes to stdin",
    .help = "Checks the stream, takes the layers that it leaves out from this store, and stores\n"
            "it as NEW. For a stranger's stream use 'thaw import -', which shares no layer.\n\n"
            "Examples:\n"
            "  ssh host thaw send prepared | thaw receive prepared",
    .min_operands = 1,
    .max_operands = 1,
    .run = receive,
};

static int32_t import_file(struct invocation *cli, thaw_error *error)
{
    const char *path = cli->operands.words[0], *name = cli->operands.words[1];
    if (strcmp(path, STANDARD_STREAM) == 0)
        return receive_from(cli, path, name, THAW_RECEIVE_ISOLATED, error);
    if (access(path, R_OK) != 0)
        return fail_system(error, "cannot read %s", path);
    return thaw_store_import(cli->store, path, name, error);
}

const struct command import_entry = {
    .name = "import",
    .usage = "FILE NAME",
    .summary = "read an exported file",
    .help = "Checks a file that 'thaw export' wrote, or a whole stream of 'thaw send', and stores\n"
            "it under NAME. The FILE - is stdin.\n\n"
            "Examples:\n"
            "  thaw import prepared.thaw prepared",
    .min_operands = 2,
    .max_operands = 2,
    .run = import_file,
};

static int32_t can_restore(struct invocation *cli, thaw_error *error)
{
    AUTO_INPUT struct input input = {.fd = -1};
    TRY(open_input(cli->operands.count ? cli->operands.words[0] : STANDARD_STREAM, &input, error));
    int32_t code = thaw_store_check_restore(cli->store, read_input, &input, THAW_FOREVER, error);
    if (code != THAW_OK && code != THAW_E_INCOMPATIBLE && code != THAW_E_NO_KVM)
        return code;
    puts(code == THAW_OK ? "this host can restore it" : error->message);
    cli->status = code == THAW_OK ? 0 : STATUS_FAILED;
    return THAW_OK;
}

const struct command can_restore_entry = {
    .name = "can-restore",
    .usage = "[FILE]",
    .summary = "say whether this host could restore a snapshot",
    .help = "Reads the start of an export or a stream, from FILE or stdin, and tries its state on\n"
            "this host's KVM and CPU. The status is 1 if it could not be restored here.\n\n"
            "Examples:\n"
            "  thaw send prepared --state-only | ssh host thaw can-restore",
    .max_operands = 1,
    .run = can_restore,
};
