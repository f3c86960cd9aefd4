/* The library's end of a monitor, with the input as all that the monitor sends and reports. */
#include <sys/socket.h>

#include "base/io.h"
#include "lib/sandbox/monitor.h"
#include "tests/support/fuzz.h"
#include "tests/support/fuzz_input.h"
#include "tests/support/volumes.h"

#define BLOCKS 2048
#define COMMITS_MAX 32
#define DATA_BLOCKS_MAX 512
#define ANSWERS_MAX 8

static void require_printable(const char *text)
{
    for (; *text; text++)
        REQUIRE(*text == '\n' || (*text >= ' ' && *text <= '~'));
}

static void check_outcome(int32_t status, const thaw_error *error)
{
    REQUIRE(status >= THAW_OK && status <= THAW_E_SYSTEM);
    if (status != THAW_OK)
        require_printable(error->message);
}

static const struct monitor_report *make_report(struct script *script)
{
    static struct monitor_report report;
    report = (struct monitor_report){0};
    report.facts.end_code = NEXT(int32_t, script);
    report.facts.console_total = NEXT(uint64_t, script);
    script_fill(script, report.facts.end_message, NEXT(uint16_t, script) % (END_MESSAGE_MAX + 1));
    struct script text = script_part(script, NEXT(uint16_t, script));
    for (size_t at = 0; text.length > 0 && at < CONSOLE_SIZE; at += text.length)
        memcpy(report.console + at, text.data, MIN(text.length, CONSOLE_SIZE - at));
    return &report;
}

/* The process that stands for the monitor has ended: it is no child, and cannot be signalled. */
static void hear_answers(struct script *script)
{
    static char console[CONSOLE_SIZE + 1];
    thaw_error error;
    int pair[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0);
    struct monitor monitor = {.helper = {.control = pair[0], .pidfd = file_holding("", 0)},
                              .report = make_report(script),
                              .calling = PTHREAD_MUTEX_INITIALIZER};
    for (int left = NEXT(uint8_t, script) % ANSWERS_MAX; left > 0; left--) {
        uint8_t kind = NEXT(uint8_t, script);
        struct script answer = script_part(script, kind / 2);
        REQUIRE(io_send_message(pair[1], answer.data, answer.length, &monitor.helper.pidfd,
                                kind % 2, 0));
    }
    shutdown(pair[1], SHUT_WR);

    check_outcome(monitor_call(&monitor, REQUEST_REPORT, DEADLINE_NEVER, &error), &error);
    check_outcome(monitor_check_after_break(&monitor, &error), &error);
    REQUIRE(monitor_console(&monitor, console) <= CONSOLE_SIZE);
    close(monitor.helper.pidfd);
    close(pair[0]);
    close(pair[1]);
}

/* A stream of changes in which one byte of the input stands for a block. It keeps a model too. */
struct short_stream {
    struct source source;
    struct script *script;
    struct run_header run;
    uint32_t data_blocks;
    uint8_t model[BLOCKS];
};

static int32_t get(struct source *source, void *data, size_t length, thaw_error *error)
{
    struct short_stream *stream = (struct short_stream *)source;
    struct run_header *run = &stream->run;
    if (stream->script->length == 0 || stream->data_blocks > DATA_BLOCKS_MAX)
        return fail(error, THAW_E_SYSTEM, "the stream has ended");
    if (length == sizeof *run) {
        *run = *(struct run_header *)data = NEXT(struct run_header, stream->script);
        if (run->kind == RUN_ZEROS && range_fits(run->first, run->count, BLOCKS))
            memset(stream->model + run->first, 0, run->count);
        return THAW_OK;
    }
    for (size_t done = 0; done < length; done += VOLUME_BLOCK, stream->data_blocks++) {
        REQUIRE(run->first < BLOCKS);
        stream->model[run->first] = NEXT(uint8_t, stream->script);
        memset((uint8_t *)data + done, stream->model[run->first++], VOLUME_BLOCK);
    }
    return THAW_OK;
}

static void compare(const struct volume *volume, const uint8_t *model)
{
    for (uint32_t block = 0; block < BLOCKS; block++) {
        uint32_t data = volume_next_data(volume, block, BLOCKS);
        for (; block < data; block++)
            REQUIRE(model[block] == 0);
        REQUIRE(block == BLOCKS || block_is(volume, block, model[block]));
    }
}

static void hear_changes(struct script *script)
{
    struct short_stream stream = {.source.get = get, .script = script};
    uint8_t committed[BLOCKS] = {0};
    struct volume volume = {0};
    uint32_t extents_max = NEXT(uint8_t, script) + 1U;
    REQUIRE_OK(volume_grow(&volume, BLOCKS * VOLUME_BLOCK, error));
    for (int i = 0; i < COMMITS_MAX; i++) {
        struct volume next = {0};
        struct test_layers layers = test_layers();
        if (volume_commit(&next, &volume, &stream.source, extents_max, &layers.base, NULL)) {
            volume_close(&next);
            break;
        }
        require_sound_volume(&next, extents_max);
        memcpy(committed, stream.model, BLOCKS);
        volume_close(&volume);
        volume = next;
    }
    compare(&volume, committed);
    volume_close(&volume);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct script script = {data, size};
    uint32_t open_files = count_open_files();
    (NEXT(uint8_t, &script) % 2 ? hear_changes : hear_answers)(&script);
    REQUIRE(count_open_files() == open_files);
    return 0;
}
