#include "guest-init/terminal_eof.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/util.h"

/* No event tells that input has been read, so the terminal is checked, less and less often. */
#define INTERVAL_MIN_MS 5
#define INTERVAL_MAX_MS 500
/* Enough for nested shells. To any other program in raw mode the key is data, so it must stop. */
#define RAW_KEYS_MAX 8

void terminal_eof_note_input(struct terminal_eof *eof, const struct guest_frame *input)
{
    timer_stop(&eof->check);
    uint8_t last = input->length ? input->data[input->length - 1] : '\n';
    *eof = (struct terminal_eof){.within_line = last != '\n' && last != '\r'};
}

void terminal_eof_begin(struct terminal_eof *eof, struct owner owner)
{
    eof->interval_ms = INTERVAL_MIN_MS;
    eof->raw_keys = 0;
    timer_start(&eof->check, eof->interval_ms, owner);
}

/* In canonical mode an unfinished line counts as empty, since no read would get it. */
static enum terminal_state examine(int master, struct termios *settings)
{
    AUTO_CLOSE int peer = ioctl(master, TIOCGPTPEER, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    struct pollfd input = {.fd = peer, .events = POLLIN};
    if (peer < 0 || poll(&input, 1, 0) != 0 || tcgetattr(peer, settings) < 0)
        return TERMINAL_HAS_INPUT;
    return settings->c_lflag & ICANON ? TERMINAL_EMPTY_CANONICAL : TERMINAL_EMPTY_RAW;
}

static void type_key(struct terminal_eof *eof, int master, bool raw, cc_t end_of_file)
{
    /* A line editor takes Ctrl-D for the end only on an empty line. */
    cc_t key = raw && eof->within_line ? '\n' : end_of_file;
    if (key == _POSIX_VDISABLE || write(master, &key, 1) != 1 || !raw)
        return;
    eof->within_line = false;
    eof->raw_keys++;
}

void terminal_eof_continue(struct terminal_eof *eof, int master)
{
    if (!eof->check.expired)
        return;
    struct termios settings = {0};
    enum terminal_state state = examine(master, &settings);
    bool raw = state == TERMINAL_EMPTY_RAW;
    bool wants_key = state != TERMINAL_HAS_INPUT && !(raw && eof->raw_keys == RAW_KEYS_MAX);
    /* Only at the second sight: a shell that has just read a line is about to change the mode. */
    if (wants_key && state == eof->last_state) {
        type_key(eof, master, raw, settings.c_cc[VEOF]);
        state = TERMINAL_HAS_INPUT;
    }
    eof->last_state = state;
    eof->interval_ms = wants_key ? INTERVAL_MIN_MS : MIN(2 * eof->interval_ms, INTERVAL_MAX_MS);
    timer_start(&eof->check, eof->interval_ms, eof->check.owner);
}
