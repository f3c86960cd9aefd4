/* A cell in the guest's live Python interpreter. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/util.h"
#include "lib/guest/grace_period.h"
#include "lib/host/api.h"

#define TIMEOUT_GRACE_MS (GUEST_INTERRUPT_GRACE_MS + 3000)
#define FORM_SIZE_MAX (64 * MIB)
#define CAUSE_SIZE 256

_Static_assert((int)GUEST_CELL_CRASHED == THAW_CELL_CRASHED, "the wire uses the public numbers");

struct thaw_eval {
    struct channel channel;
    struct grace_period grace;
    struct buffer form; /* the parts of what the next frame describes */
    uint64_t output_left;
    bool over_limit;
    thaw_eval_event ending;
    char cause[CAUSE_SIZE];
};

/* Python needs no field, so that every guest-init takes its cells. */
static int32_t put_language(struct buffer *request, const char *language, thaw_error *error)
{
    if (!language || strcmp(language, "python") == 0)
        return THAW_OK;
    if (strcmp(language, "bash") != 0 && strcmp(language, "javascript") != 0)
        return fail_invalid(error, "a cell's language is python, bash or javascript, not '%.40s'",
                            language);
    guest_put_text(request, TAG_LANGUAGE, language);
    return THAW_OK;
}

static int32_t build_request(struct buffer *request, struct guest *guest,
                             const thaw_eval_options *options, thaw_error *error)
{
    if (!options->code)
        return fail_invalid(error, "a cell needs code to run");
    if (options->flags & ~(uint64_t)THAW_EVAL_DATA_FORMS)
        return fail_invalid(error, "a cell's options have an unknown flag");
    TRY(channel_check_env(options->env, error));
    guest_begin(request, GUEST_EVAL);
    TRY(put_language(request, options->language, error));
    if (options->flags & THAW_EVAL_DATA_FORMS)
        guest_put_number(request, TAG_DATA_FORMS, true);
    guest_put_text(request, TAG_CODE, options->code);
    guest_put_text(request, TAG_CONTEXT, options->context);
    guest_put_texts(request, TAG_CELL_ENV, options->env);
    guest_put_number(request, TAG_TIMEOUT_MS, options->timeout_ms);
    return channel_put_setting(request, guest, NULL, options->workdir, NULL, error);
}

int32_t thaw_eval_start(thaw_sandbox *sandbox, const thaw_eval_options *options, thaw_eval **eval,
                        thaw_error *error)
{
    struct guest *guest = guest_of(sandbox);
    thaw_eval_options own;
    AUTO_BUFFER struct buffer request = {0};
    TRY(API_READ(&own, options, error));
    TRY(build_request(&request, guest, &own, error));
    guest_log_call(guest, "eval", own.code, NULL);
    thaw_eval *started = calloc(1, sizeof *started);
    if (!started)
        return fail_no_memory(error);
    started->output_left = guest->defaults->max_output_bytes ?: UINT64_MAX;
    grace_start(&started->grace, own.timeout_ms, TIMEOUT_GRACE_MS);
    deadline_t deadline = deadline_from_option(own.timeout_ms, CHANNEL_DEFAULT_TIMEOUT_MS);
    int32_t status = channel_open(&started->channel, guest, FOR_CELL, &request, deadline, error);
    if (status == THAW_OK)
        *eval = started;
    else
        thaw_eval_close(started);
    return status;
}

static void set_ending(thaw_eval *eval, uint32_t end, uint32_t cell, const char *cause)
{
    snprintf(eval->cause, sizeof eval->cause, "%s", cause ?: "");
    text_make_one_line(eval->cause);
    eval->ending = (thaw_eval_event){
        .type = THAW_EVAL_ENDED,
        .end = end,
        .cell = cell,
        .data = (const uint8_t *)eval->cause,
        .length = strlen(eval->cause),
    };
}

/* The form's bytes stay where they are until the next part arrives. */
static int32_t take_form(thaw_eval *eval, const struct guest_frame *frame, thaw_eval_event *event,
                         thaw_error *error)
{
    event->data = (const uint8_t *)buffer_text(&eval->form);
    event->length = eval->form.length;
    buffer_consume(&eval->form, event->length);
    if (frame->type == GUEST_EXCEPTION) {
        event->type = THAW_EVAL_EXCEPTION;
        event->name = guest_text(frame, TAG_NAME);
        event->message = guest_text(frame, TAG_MESSAGE);
        return event->name && event->message ? THAW_OK : channel_nonsense(error);
    }
    event->type = frame->type == GUEST_VALUE ? THAW_EVAL_VALUE : THAW_EVAL_DISPLAY;
    event->mime = guest_text(frame, TAG_MIME);
    event->item = (uint32_t)guest_number(frame, TAG_ITEM);
    return event->mime ? THAW_OK : channel_nonsense(error);
}

/* Leaves the event's type 0 unless the frame completes one. */
static int32_t take_frame(thaw_eval *eval, const struct guest_frame *frame, thaw_eval_event *event,
                          thaw_error *error)
{
    uint64_t end;
    switch (frame->type) {
    case GUEST_DATA:
        if (eval->form.length + frame->length > FORM_SIZE_MAX)
            return channel_nonsense(error);
        buffer_add(&eval->form, frame->data, frame->length);
        return eval->form.failed ? fail_no_memory(error) : THAW_OK;
    case GUEST_STDOUT:
    case GUEST_STDERR:
        event->type = frame->type == GUEST_STDOUT ? THAW_EVAL_STDOUT : THAW_EVAL_STDERR;
        event->data = frame->data;
        event->length = frame->length;
        return THAW_OK;
    case GUEST_VALUE:
    case GUEST_DISPLAY:
    case GUEST_EXCEPTION:
        return take_form(eval, frame, event, error);
    case GUEST_ENDED:
        end = guest_number(frame, TAG_END);
        if (end < THAW_CELL_OK || end > THAW_CELL_CRASHED)
            return channel_nonsense(error);
        set_ending(eval, (uint32_t)end, (uint32_t)guest_number(frame, TAG_CELL),
                   guest_text(frame, TAG_MESSAGE));
        return THAW_OK;
    default:
        return channel_nonsense(error);
    }
}

static int32_t read_frame(thaw_eval *eval, deadline_t deadline, thaw_eval_event *event,
                          thaw_error *error)
{
    struct guest_frame frame;
    if (!eval->over_limit) {
        int32_t status = grace_read(&eval->grace, &eval->channel, deadline, &frame, error);
        if (eval->grace.exhausted) {
            shutdown(eval->channel.fd, SHUT_RDWR);
            set_ending(eval, THAW_CELL_TIMEOUT, 0, NULL);
            return THAW_OK;
        }
        TRY(status);
        eval->over_limit = frame.type != GUEST_ENDED && frame.length > eval->output_left;
    }
    if (eval->over_limit) {
        shutdown(eval->channel.fd, SHUT_RDWR);
        return fail(error, THAW_E_LIMIT, "the cell was interrupted at the sandbox's output limit");
    }
    eval->output_left -= MIN(frame.length, eval->output_left);
    return take_frame(eval, &frame, event, error);
}

int32_t thaw_eval_read(thaw_eval *eval, int64_t timeout_ms, thaw_eval_event *event,
                       thaw_error *error)
{
    deadline_t deadline = deadline_after_ms(timeout_ms);
    thaw_eval_event own = {0};
    while (!own.type && !eval->ending.type)
        TRY(read_frame(eval, deadline, &own, error));
    return API_WRITE(event, own.type ? &own : &eval->ending, error);
}

int32_t thaw_eval_interrupt(thaw_eval *eval, thaw_error *error)
{
    /* A socket that is full holds plenty of interrupts. */
    int32_t status = channel_tell(&eval->channel, GUEST_CANCEL, 0, error);
    return status == THAW_E_TIMEOUT ? THAW_OK : status;
}

int32_t thaw_eval_fd(const thaw_eval *eval)
{
    return eval->channel.fd;
}

int64_t thaw_eval_poll_ms(const thaw_eval *eval)
{
    return grace_poll_ms(&eval->grace);
}

void thaw_eval_close(thaw_eval *eval)
{
    if (!eval)
        return;
    channel_close(&eval->channel);
    buffer_free(&eval->form);
    free(eval);
}

int32_t thaw_eval_forget(thaw_sandbox *sandbox, const char *context, int64_t timeout_ms,
                         thaw_error *error)
{
    AUTO_BUFFER struct buffer request = {0};
    guest_log_call(guest_of(sandbox), "eval_forget", context, NULL);
    guest_begin(&request, GUEST_FORGET);
    guest_put_text(&request, TAG_CONTEXT, context);
    return channel_call(guest_of(sandbox), &request, deadline_after_ms(timeout_ms), error);
}
