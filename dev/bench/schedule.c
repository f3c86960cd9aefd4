/* Takes the samples: the rows of a group in turn, so that the host's noise falls on all alike. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "dev/bench/bench.h"

struct progress {
    const struct row *row;
    uint32_t wanted; /* 0 once it has failed */
    uint32_t taken;
};

static volatile sig_atomic_t stop_signal;

static void note_signal(int number)
{
    stop_signal = number;
}

/* The first signal lets the sample end, and the folder be removed. */
static void catch_signals(void (*handler)(int))
{
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, &action, NULL);
}

void settle(void)
{
    siginfo_t child;
    double deadline = clock_now_ms() + PATIENCE_MS;
    while (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0 && clock_now_ms() < deadline)
        poll(NULL, 0, 1);
}

static bool needs_network(const struct row *row)
{
    return row->workload && row->workload->needs_network;
}

static int32_t try_row(struct bench *bench, const struct row *row, thaw_error *error)
{
    if (needs_network(row) && bench->network.code != THAW_OK)
        return fail(error, bench->network.code, "%s", bench->network.message);
    return row->sample(bench, row, error);
}

static void take_sample(struct bench *bench, struct progress *progress, bool is_warm_up)
{
    thaw_error error;
    if (stop_signal)
        return;
    bench->is_warming_up = is_warm_up;
    if (try_row(bench, progress->row, &error) != THAW_OK && !stop_signal) {
        record_absence(bench, progress->row, error.message);
        progress->wanted = 0;
        bench->cli->status = STATUS_FAILED;
    }
    progress->taken += !is_warm_up;
    settle();
}

/* A row with few samples has them spread over the rounds, and each round starts one row later. */
static void interleave(struct bench *bench, struct progress *group, size_t count)
{
    uint32_t rounds = 0;
    for (size_t i = 0; i < count; i++) {
        /* A transfer warms up within each sample. */
        if (!group[i].row->workload->script)
            take_sample(bench, &group[i], true);
        rounds = MAX(rounds, group[i].wanted);
    }
    for (uint64_t round = 0; round < rounds; round++) {
        for (size_t i = 0; i < count; i++) {
            struct progress *next = &group[(round + i) % count];
            if ((uint64_t)next->taken * rounds < (round + 1) * next->wanted)
                take_sample(bench, next, false);
        }
    }
}

static void run_short_rows(struct bench *bench, const struct row *const *rows, size_t count,
                           bool evicting)
{
    struct progress *group = allocated(calloc(count, sizeof *group));
    size_t chosen = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(rows[i]->flags & ROW_LONG) && (bool)(rows[i]->flags & ROW_EVICTS) == evicting)
            group[chosen++] =
                (struct progress){rows[i], bench->samples ? bench->samples : rows[i]->samples, 0};
    }
    interleave(bench, group, chosen);
    free(group);
}

static void run_group(struct bench *bench, const struct row *const *rows, size_t count)
{
    run_short_rows(bench, rows, count, false);
    /* These come later, since they leave the host busy. */
    for (size_t i = 0; i < count; i++) {
        struct progress alone = {rows[i], rows[i]->samples, 0};
        while ((rows[i]->flags & ROW_LONG) && alone.taken < alone.wanted && !stop_signal)
            take_sample(bench, &alone, false);
    }
    run_short_rows(bench, rows, count, true);
}

static void run_groups(struct bench *bench, const struct row *const *rows)
{
    while (*rows && !stop_signal) {
        int length = (int)strcspn(rows[0]->name, "/");
        size_t count = 1;
        while (rows[count] && strncmp(rows[count]->name, rows[0]->name, length + 1) == 0)
            count++;
        notice(bench->cli, "measuring %.*s (%s)", length, rows[0]->name, bench->where);
        run_group(bench, rows, count);
        rows += count;
    }
}

static int32_t run_in_folder(struct bench *bench, const struct row *const *rows, thaw_error *error)
{
    char path[sizeof bench->folder + sizeof "/store"];
    snprintf(path, sizeof path, "%s/store", bench->folder);
    thaw_store_options options = {.size = sizeof options, .path = path};
    TRY(thaw_store_open(&options, &bench->store, error));
    describe_host(bench);
    run_groups(bench, rows);
    thaw_store_close(bench->store);
    return THAW_OK;
}

int32_t run_rows(struct bench *bench, const struct row *const *rows, const char *parent_folder,
                 thaw_error *error)
{
    const struct row *const *networked = rows;
    while (*networked && !needs_network(*networked))
        networked++;
    if (*networked)
        open_network(bench->transfer_bytes, &bench->network);
    raise_descriptor_limit();
    snprintf(bench->folder, sizeof bench->folder, "%s/thaw-bench-XXXXXX", parent_folder);
    if (!mkdtemp(bench->folder))
        return fail_system(error, "cannot make a folder in %s", parent_folder);
    catch_signals(note_signal);
    int32_t status = run_in_folder(bench, rows, error);
    remove_tree(AT_FDCWD, bench->folder);
    catch_signals(SIG_DFL);
    if (stop_signal)
        raise(stop_signal);
    return status;
}
