#include "guest-init/python.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/util.h"

/* The link is descriptor 3, and the source 4. A user's files must not shadow its imports. */
static const char bootstrap[] = "import sys; sys.path = list(filter(None, sys.path)); "
                                "exec(compile(open('/proc/self/fd/4').read(), '<thaw>', 'exec'))";
static const char *const worker_argv[] = {"python3", "-c", bootstrap, NULL};

static int worker_source = -1;
static uint64_t life;

bool python_find_worker(const char *path)
{
    worker_source = open(path, O_RDONLY | O_CLOEXEC);
    return worker_source >= 0;
}

void python_note_clone(void)
{
    life++;
}

static bool read_only_at_start(const struct guest_frame *variable)
{
    static const char *const prefixes[] = {"PATH=", "HOME=", "PYTHON", "LD_", "OMP_", "OPENBLAS_"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        size_t length = strlen(prefixes[i]);
        if (variable->length >= length && memcmp(variable->data, prefixes[i], length) == 0)
            return true;
    }
    return false;
}

/* What a running interpreter cannot take on: the user, with its NUL, and then some variables. */
static void make_launch_key(const struct guest_frame *cell, struct buffer *key)
{
    const char *user = guest_text(cell, TAG_USER) ?: "";
    buffer_add(key, user, strlen(user) + 1);
    struct guest_frame field;
    for (struct guest_frame rest = *cell; guest_split(&rest, &field);) {
        if (field.type == TAG_ENV && read_only_at_start(&field))
            buffer_add(key, field.data, field.length);
    }
}

bool python_suits(const struct python *python, const struct guest_frame *cell)
{
    AUTO_BUFFER struct buffer key = {0};
    make_launch_key(cell, &key);
    const struct buffer *own = &python->launch_key;
    if (!key.data || !own->data)
        return false;
    if (python->cells > 0)
        return strcmp((const char *)key.data, (const char *)own->data) == 0;
    return key.length == own->length && memcmp(key.data, own->data, key.length) == 0;
}

struct python *python_start(const struct guest_frame *cell, struct owner owner)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return NULL;
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    int extra_fds[] = {theirs, worker_source};
    struct program_options options = {cell, worker_argv, extra_fds, COUNT_OF(extra_fds),
                                      OOM_KILLS_LARGEST};
    struct python *python = calloc(1, sizeof *python);
    if (!python || !program_start(&python->program, &options, owner)) {
        free(python);
        return NULL;
    }
    python->link = (struct source){.fd = take_fd(&ours), .owner = owner};
    python->life = life;
    make_launch_key(cell, &python->launch_key);
    return python;
}

void python_run(struct python *python, const struct guest_frame *cell)
{
    if (python->parked)
        cgroup_set_frozen(python->program.child.cgroup, false);
    python->parked = guest_number(cell, TAG_PREPARE) && python->cells == 0;
    python->was_prepared |= python->parked;
    python->cells += !guest_number(cell, TAG_PREPARE);
    if (python->life != life)
        guest_begin(&python->output, GUEST_WAKE);
    guest_begin(&python->output, GUEST_EVAL);
    guest_put_plain(&python->output, cell->data, cell->length);
    python->life = life;
}

static void read_link(struct python *python)
{
    struct source *link = &python->link;
    bool died = python->program.child.ended;
    if (link->fd < 0 || !(source_take(link) || died || guest_frame_waits(&python->input)))
        return;
    struct guest_frame frame;
    enum guest_read result = guest_read(link->fd, &python->input, &frame);
    if (result == GUEST_READ_WAIT && !died)
        return;
    bool expected =
        result == GUEST_READ_FRAME &&
        (frame.type == GUEST_DATA || frame.type == GUEST_STARTED || frame.type == GUEST_ENDED ||
         frame.type == GUEST_VALUE || frame.type == GUEST_DISPLAY || frame.type == GUEST_EXCEPTION);
    if (expected) {
        python->held = frame;
        program_mark_output(&python->program);
    } else if (died) {
        source_close(link);
        program_mark_output(&python->program);
    } else {
        /* It is dying, or its cell has broken the link. A real exit status stays as it is. */
        child_signal(&python->program.child, SIGKILL);
        python->broken = true;
    }
}

bool python_read(struct python *python, struct guest_frame *frame)
{
    struct program *program = &python->program;
    if (!program_settled(program))
        return false;
    if (!python->held.type && (!python->broken || program->child.ended))
        read_link(python);
    if (program_read(program, python->held.type || program->child.ended, frame))
        return true;
    *frame = python->held;
    python->held.type = 0;
    if (frame->type == GUEST_ENDED && python->parked)
        cgroup_set_frozen(program->child.cgroup, true);
    return frame->type != 0;
}

void python_want_frames(struct python *python, bool wanted)
{
    if (!guest_flush(python->link.fd, &python->output))
        buffer_free(&python->output);
    wanted = wanted && python->program.report.fd < 0 && !python->broken;
    source_want(&python->link, wanted ? EPOLLIN | (python->output.length ? EPOLLOUT : 0) : 0);
    program_want_output(&python->program, wanted);
}

bool python_finished(const struct python *python)
{
    return python->link.fd < 0 && !program_owes_output(&python->program);
}

void python_free(struct python *python)
{
    if (!python)
        return;
    child_kill(&python->program.child);
    program_close(&python->program);
    source_close(&python->link);
    buffer_free(&python->input);
    buffer_free(&python->output);
    buffer_free(&python->launch_key);
    free(python);
}
