/* thaw bench. docs/performance.md says what each row measures. */
#ifndef DEV_BENCH_BENCH_H
#define DEV_BENCH_BENCH_H

#include <limits.h>
#include <stdio.h>

#include "base/buffer.h"
#include "base/spawn.h"
#include "dev/bench/counts.h"
#include "dev/bench/questions.h"
#include "tools/common/command.h"
#include "tools/common/host.h"

/* By this factor the rows on growth multiply the memory, the sandboxes and the layers. */
#define GROWTH 10

enum peer {
    NO_PEER,
    FIRECRACKER,
    QEMU,
    RUNSC,
    CRUN,
    VIRTIOFSD, /* with QEMU */
    PEER_COUNT
};

enum {
    ROW_QUICK = 1 << 0,  /* runs by default */
    ROW_LONG = 1 << 1,   /* takes so long that it gets no warm-up, and ignores --samples */
    ROW_PHASES = 1 << 2, /* also records the parts of its time, or a peer's memory */
    ROW_COLD = 1 << 3,   /* boots */
    ROW_EVICTS = 1 << 4, /* empties the page cache for the others too, so it runs after them */
};

struct bench;

/* One contender at one job. Rows whose names agree up to the slash are interleaved. */
struct row {
    const char *name;
    int32_t (*sample)(struct bench *bench, const struct row *row, thaw_error *error);
    const struct workload *workload;
    uint32_t samples;
    uint32_t flags; /* ROW_ */
    enum peer peer;
};

struct bench {
    struct invocation *cli;

    /* From the command line. */
    bool wants_all;
    bool wants_list;
    const char *wanted_clock;
    const char *json_path;
    const char *chart_path;
    const char *parent_folder;
    uint32_t samples;
    uint32_t pages;
    uint32_t burst;
    uint32_t clones;
    uint64_t transfer_bytes;
    const char *peers[PEER_COUNT]; /* their programs, or NULL */

    const char *where;
    const char *clock; /* its name, as the lab has it */
    char *support;
    char folder[PATH_MAX]; /* everything that the run makes is in here */
    thaw_store *store;
    thaw_error network; /* why there is none, if a row needs it */
    bool is_warming_up; /* so nothing is recorded */
};

/* ---- rows.c ---- */

/* Ends with {0}. */
extern const struct row all_rows[];

/* ---- schedule.c ---- */

/* Samples `rows`, which ends with NULL, on this machine. A row that fails is noted and dropped. */
int32_t run_rows(struct bench *bench, const struct row *const *rows, const char *parent_folder,
                 thaw_error *error);

/* Waits until every monitor that was told to end has gone. */
void settle(void);

/* ---- results.c. They are gathered in cli->result. ---- */

void start_results(struct bench *bench);

/* Adds a sample to the row's own series, or to that of one of its parts. */
void record(struct bench *bench, const struct row *row, const char *part, const char *unit,
            double value);

/* Adds a time, and as its parts those counts that are known. */
void record_time(struct bench *bench, const struct row *row, double ms, struct counts before,
                 struct counts after);
#define NEW_MONITOR ((struct counts){0})

void record_absence(struct bench *bench, const struct row *row, const char *reason);
void describe_host(struct bench *bench);

/* Adds the percentiles, and puts the series in the order of `rows`. */
void finish_results(struct bench *bench, const struct row *rows);

json_t *find_series(struct bench *bench, const char *name);
double series_figure(const json_t *series, const char *key);
const char *series_text(const json_t *series, const char *key);

/* ---- targets.c, table.c and chart.c ---- */

json_t *judge_targets(struct bench *bench);
void print_table(struct bench *bench);
void draw_chart(struct bench *bench, FILE *file);

/* How many decimals show `value` to three digits. */
int decimals_for(double value);

/* ---- workloads.c ---- */

extern const struct workload probe_workload;

bool needs_linux(const struct row *row);
bool is_stored(struct bench *bench, const char *name);

/* Options that boot the workload's guest, or restore it. 0 is its usual memory. */
thaw_sandbox_options cold_options(struct bench *bench, const struct workload *workload,
                                  uint64_t memory_bytes);
int32_t warm_options(struct bench *bench, const struct workload *workload, uint64_t memory_bytes,
                     thaw_sandbox_options *options, thaw_error *error);

/* The same for a snapshot that has GROWTH layers of memory. */
int32_t deep_options(struct bench *bench, const struct workload *workload,
                     thaw_sandbox_options *options, thaw_error *error);

/* The same for an image that names the workload's warm command. */
int32_t warmed_options(struct bench *bench, const struct workload *workload,
                       thaw_sandbox_options *options, thaw_error *error);

/* Removes the learned profile of a stored name. */
void forget_profile(struct bench *bench, const char *name);

/* Asks, and checks the answer. `earlier` is how many the guest has given in its history. */
int32_t ask(struct bench *bench, const struct workload *workload, thaw_sandbox *sandbox,
            uint32_t earlier, thaw_error *error);

struct counts counts_of_sandbox(thaw_sandbox *sandbox);
void destroy_sandbox(thaw_sandbox **sandbox);
#define AUTO_DESTROY __attribute__((cleanup(destroy_sandbox)))

/* ---- network.c ---- */

/* Moves this process, which must have no threads yet, to a network of its own, and serves there. */
int32_t open_network(uint64_t transfer_bytes, thaw_error *error);

/* ---- program.c ---- */

/* Runs a program to its end, and adds its stdout to `output`. */
int32_t capture_program(const char *const *argv, struct buffer *output, thaw_error *error);

/* ---- The ways to take a sample ---- */

extern const char *const peer_names[PEER_COUNT];

/* Has the peers' helper take one sample, and reads the `count` numbers that it prints. */
int32_t ask_peer(struct bench *bench, const struct row *row, enum peer peer, double *figures,
                 size_t count, thaw_error *error);

/* Adds to the row a transfer that took `ms`. */
void record_rate(struct bench *bench, const struct row *row, double ms);

typedef int32_t sampler(struct bench *bench, const struct row *row, thaw_error *error);

/* starts.c */
sampler sample_cold, sample_warm, sample_warm_4g, sample_warm_large, sample_warm_deep,
    sample_first_clone, sample_warmed, sample_uncached, sample_pool, sample_fork, sample_reset;
/* running.c */
sampler sample_booted, sample_third_time, sample_saved;
/* yardsticks.c */
sampler sample_floor, sample_peer;
/* transfers.c */
sampler sample_transfer, sample_gateway;
/* folders.c */
sampler sample_share, sample_overlay, sample_own_disk, sample_virtiofsd, sample_virtiofsd_cached;
/* crowds.c */
sampler sample_burst, sample_clones, sample_idle;
/* exec.c */
sampler sample_exec_suspended, sample_exec_started;
/* turns.c */
sampler sample_turns_booted, sample_turns_resumed, sample_turns_unlearned, sample_turns_live;

#endif
