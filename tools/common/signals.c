#include "tools/common/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "tools/common/command.h"

enum {
    GRACE_SECONDS = 10,
    INSISTENT_INTERRUPTS = 3,
    QUICK_SUCCESSION_MS = 2000,
    LAST_ANSWER_MS = 10000,
    LEAST_ANSWER_MS = 3000,
    MAX_POLLED = 3,
};

static int queue[2] = {-1, -1};

/* The handler keeps these, so that they are right however long the program was blocked. */
static atomic_int queued, terminating, insistent;
static atomic_bool was_asked_to_stop;
static _Atomic int64_t insistent_since_ms;
static _Atomic int64_t fatal_from_ms = INT64_MAX;

static bool is_third_in_succession(int64_t now_ms)
{
    static int64_t last_ms;
    static int count;
    count = now_ms - last_ms < QUICK_SUCCESSION_MS ? count + 1 : 1;
    last_ms = now_ms;
    return count >= INSISTENT_INTERRUPTS;
}

static void insist(int number, int64_t now_ms)
{
    if (!insistent)
        insistent_since_ms = now_ms;
    insistent = number;
    if (now_ms < fatal_from_ms)
        return;
    static const char message[] = "thaw: gave up saving the sandbox\n";
    ssize_t ignored = write(STDERR_FILENO, message, sizeof message - 1);
    (void)ignored;
    _exit(STATUS_SIGNALED + number);
}

static void start_grace_period(int number)
{
    /* It repeats, in case the first comes just before a write that blocks. */
    struct itimerval grace = {.it_value.tv_sec = GRACE_SECONDS, .it_interval.tv_sec = 1};
    terminating = number;
    setitimer(ITIMER_REAL, &grace, NULL);
}

static void enqueue(int number)
{
    int saved = errno;
    int64_t now_ms = (int64_t)clock_now_ms();
    if (number == SIGALRM)
        insist(terminating ? terminating : SIGALRM, now_ms);
    if (number == SIGINT && is_third_in_succession(now_ms))
        insist(SIGINT, now_ms);
    if ((number == SIGTERM || number == SIGHUP) && !terminating)
        start_grace_period(number);
    if (number == SIGINT || terminating)
        was_asked_to_stop = true;

    unsigned char byte = (unsigned char)number;
    if (write(queue[1], &byte, 1) == 1)
        queued++;
    errno = saved;
}

int32_t catch_signals(thaw_error *error)
{
    static const int caught[] = {SIGINT,  SIGTERM, SIGHUP,   SIGQUIT,
                                 SIGUSR1, SIGUSR2, SIGWINCH, SIGALRM};
    if (pipe2(queue, O_CLOEXEC | O_NONBLOCK) != 0)
        return fail_system(error, "cannot make a pipe");
    struct sigaction action = {.sa_handler = enqueue};
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < COUNT_OF(caught); i++) {
        struct sigaction before;
        /* nohup, and a shell's background job, ignore some on purpose. */
        if (sigaction(caught[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(caught[i], &action, NULL);
    }
    /* In the background, a read of the terminal then fails instead of stopping us. */
    signal(SIGTTIN, SIG_IGN);
    return THAW_OK;
}

int next_signal(void)
{
    unsigned char number;
    while (queued > 0 && read(queue[0], &number, 1) == 1) {
        queued--;
        if (number != SIGALRM)
            return number;
    }
    return 0;
}

int insistent_signal(void)
{
    return insistent;
}

bool stop_was_requested(void)
{
    return was_asked_to_stop;
}

int64_t limit_by_signals(int64_t timeout_ms)
{
    if (!insistent)
        return timeout_ms;
    int64_t left_ms = insistent_since_ms + LAST_ANSWER_MS - (int64_t)clock_now_ms();
    return MIN(timeout_ms, MAX(left_ms, LEAST_ANSWER_MS));
}

void exit_if_insisted_after(int64_t delay_ms)
{
    fatal_from_ms = delay_ms == THAW_FOREVER ? INT64_MAX : (int64_t)clock_now_ms() + delay_ms;
}

void poll_or_signal(struct pollfd *fds, size_t count, int64_t timeout_ms)
{
    struct pollfd all[MAX_POLLED + 1] = {{.fd = queue[0], .events = POLLIN}};
    for (size_t i = 0; i < count; i++)
        all[i + 1] = (struct pollfd){.fd = fds[i].fd, .events = fds[i].events};
    poll(all, count + 1, (int)MIN(timeout_ms, INT32_MAX));
    for (size_t i = 0; i < count; i++)
        fds[i].revents = all[i + 1].revents;
}
