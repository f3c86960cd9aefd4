/*
 * The end of a terminal's input. A terminal cannot be half closed, and one Ctrl-D is not enough:
 * after an unfinished line it only sends that line, a change of mode turns it into a NUL, and it
 * ends only one of several readers. So the key is typed again whenever all input has been read.
 */
#ifndef GUEST_INIT_TERMINAL_EOF_H
#define GUEST_INIT_TERMINAL_EOF_H

#include "guest-init/events.h"
#include "wire/guest.h"

enum terminal_state {
    TERMINAL_HAS_INPUT,
    TERMINAL_EMPTY_CANONICAL,
    TERMINAL_EMPTY_RAW,
};

/* All zeros is a terminal whose input goes on. */
struct terminal_eof {
    struct timer check;
    uint64_t interval_ms;
    enum terminal_state last_state;
    unsigned raw_keys;
    bool within_line;
};

/* More input, which takes back an earlier end. */
void terminal_eof_note_input(struct terminal_eof *eof, const struct guest_frame *input);

/* From now on `owner` is told when terminal_eof_continue has work. Stop `check` to end that. */
void terminal_eof_begin(struct terminal_eof *eof, struct owner owner);

/* Call it once all earlier input has been written to `master`. */
void terminal_eof_continue(struct terminal_eof *eof, int master);

#endif
