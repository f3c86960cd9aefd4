#include "tools/cli/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>
#include <sys/time.h>
#include <unistd.h>

#include "tools/cli/cli.h"

enum {
    GRACE_SECONDS = 10,
    INSISTENT_INTERRUPTS = 3,
    QUICK_SUCCESSION_MS = 2000,
    MAX_POLLED = 3,
};

static int queue[2] = {-1, -1};
static atomic_int queued;
static int insistent, terminating;

static void enqueue(int number)
{
    int saved = errno;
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
        return cli_fail_errno(error, "cannot make a pipe");
    for (size_t i = 0; i < sizeof caught / sizeof *caught; i++) {
        struct sigaction before;
        /* nohup, and a shell's background job, ignore some on purpose. */
        if (sigaction(caught[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(caught[i], &(struct sigaction){.sa_handler = enqueue}, NULL);
    }
    /* In the background, a read of the terminal then fails instead of stopping us. */
    signal(SIGTTIN, SIG_IGN);
    return THAW_OK;
}

static void count_interrupt(void)
{
    static double last_ms;
    static int count;
    double now = clock_ms();
    count = now - last_ms < QUICK_SUCCESSION_MS ? count + 1 : 1;
    last_ms = now;
    if (count >= INSISTENT_INTERRUPTS)
        insistent = SIGINT;
}

int next_signal(void)
{
    unsigned char number;
    while (queued > 0 && read(queue[0], &number, 1) == 1) {
        queued--;
        if (number == SIGALRM) {
            insistent = terminating ? terminating : SIGALRM;
            continue;
        }
        if (number == SIGINT)
            count_interrupt();
        if ((number == SIGTERM || number == SIGHUP) && !terminating) {
            /* It repeats, in case the first comes just before a write that blocks. */
            struct itimerval grace = {.it_value.tv_sec = GRACE_SECONDS, .it_interval.tv_sec = 1};
            setitimer(ITIMER_REAL, &grace, NULL);
            terminating = number;
        }
        return number;
    }
    return 0;
}

int insistent_signal(void)
{
    return insistent;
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
