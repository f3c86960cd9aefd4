/* thaw bench: picks the rows, runs each here or in the lab, and writes the results. */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dev/bench/bench.h"
#include "dev/lab/lab.h"
#include "tools/common/text.h"

#define ROWS_MAX 256
#define SAMPLES_MAX 1000000
#define PAGES_MAX 20000
#define CROWD_MAX 10000
/* Keeps the disks and snapshots of all contenders in the page cache. */
#define LAB_MEMORY "--memory=8G"
#define TRANSFER_MAX (192 * MIB) /* fits the /dev/shm of the guest */

#define OWN(member) struct bench, member

static int32_t set_program(const struct given_option *given, thaw_error *error)
{
    const char **path = given->target;
    *path = find_program(given->text);
    return *path ? THAW_OK : fail_invalid(error, "'%s' is not a program", given->text);
}

#define AS_PEER(peer) AS_CUSTOM(set_program, OWN(peers[peer]))

static const struct flag bench_options[] = {
    {"--all", NULL, "run every row, and not only the quick ones", AS_SWITCH(OWN(wants_all))},
    {"--list", NULL, "name the rows that would run", AS_SWITCH(OWN(wants_list))},
    {"-n, --samples", "N", "samples of each row, but for those on crowds and turns",
     AS_COUNT(OWN(samples), 1, SAMPLES_MAX)},
    {"--pages", "N", "pages that the probe writes for its answer (default 1)",
     AS_COUNT(OWN(pages), 0, PAGES_MAX)},
    {"--burst", "N", "sandboxes in a burst (default 100)", AS_COUNT(OWN(burst), 1, CROWD_MAX)},
    {"--clones", "N", "live probe clones, and ten times the Linux ones (default 1000)",
     AS_COUNT(OWN(clones), 1, CROWD_MAX)},
    {"--transfer", "SIZE", "what a row on throughput moves, in whole MiB (default 64M)",
     AS_SIZE(OWN(transfer_bytes), MIB, TRANSFER_MAX)},
    {"--clock", "CLOCK", "wall, or instructions to count them in the lab (default wall)",
     AS_EITHER(OWN(wanted_clock), "wall", "instructions")},
    {"--firecracker", "PROGRAM", "Firecracker (default: from PATH)", AS_PEER(FIRECRACKER)},
    {"--qemu", "PROGRAM", "qemu-system-x86_64; needs root, and uses the host's vsock",
     AS_PEER(QEMU)},
    {"--runsc", "PROGRAM", "gVisor; needs root (default: from PATH)", AS_PEER(RUNSC)},
    {"--crun", "PROGRAM", "crun; needs root (default: from PATH)", AS_PEER(CRUN)},
    {"--virtiofsd", "PROGRAM", "for the rows folder/qemu*, with --qemu (default: from PATH)",
     AS_PEER(VIRTIOFSD)},
    {"--dir", "FOLDER", "where the run keeps its files (default $TMPDIR or /var/tmp)",
     AS_TEXT(OWN(parent_folder))},
    {"--save", "FILE", "write what --json prints to FILE", AS_TEXT(OWN(json_path))},
    {"--svg", "FILE", "draw cold against warm", AS_TEXT(OWN(chart_path))},
    {0},
};

static bool matches(const char *pattern, const struct row *row)
{
    return fnmatch(pattern, row->name, FNM_LEADING_DIR) == 0;
}

static bool is_chosen(struct bench *bench, const struct row *row)
{
    for (size_t i = 0; i < bench->cli->operands.count; i++) {
        if (matches(bench->cli->operands.words[i], row))
            return true;
    }
    return bench->wants_all || (bench->cli->operands.count == 0 && (row->flags & ROW_QUICK));
}

/* Before the run, so that a mistyped path does not cost its results. */
static int32_t check_output(const char *path, thaw_error *error)
{
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (path && (!file || fclose(file) != 0))
        return fail_system(error, "cannot write %s", path);
    return THAW_OK;
}

static int32_t check_bench(struct invocation *cli, thaw_error *error)
{
    struct bench *bench = cli->own;
    bench->cli = cli;
    for (size_t i = 0; i < bench->cli->operands.count; i++) {
        const struct row *row = all_rows;
        while (row->name && !matches(bench->cli->operands.words[i], row))
            row++;
        if (!row->name)
            return fail_invalid(error, "no row is named '%s'; see 'thaw bench --all --list'",
                                bench->cli->operands.words[i]);
    }
    bench->transfer_bytes -= bench->transfer_bytes % MIB;
    /* QEMU's guests are reached through AF_VSOCK, which nobody should open unasked. */
    for (enum peer peer = FIRECRACKER; peer < PEER_COUNT; peer++) {
        if (!bench->peers[peer] && peer != QEMU)
            bench->peers[peer] = find_program(peer_names[peer]);
    }
    TRY(check_output(bench->json_path, error));
    return check_output(bench->chart_path, error);
}

/* The lab keeps its files on its own disk, which is faster than the host's files are there. */
static struct word_list lab_command(struct bench *bench, const char *program,
                                    const struct row *const *rows)
{
    struct word_list words = {0};
    const char *const start[] = {
        program, "lab",   LAB_MEMORY, "--clock", bench->wanted_clock,
        "--",    program, "bench",    "--json",
    };
    for (size_t i = 0; i < COUNT_OF(start); i++)
        word_list_add(&words, start[i]);
    if (bench->cli->quiet)
        word_list_add(&words, "--quiet");
    if (bench->samples)
        word_list_add(&words, formatted("--samples=%u", bench->samples));
    word_list_add(&words, formatted("--pages=%u", bench->pages));
    word_list_add(&words, formatted("--burst=%u", bench->burst));
    word_list_add(&words, formatted("--clones=%u", bench->clones));
    word_list_add(&words, formatted("--transfer=%" PRIu64, bench->transfer_bytes));
    for (enum peer peer = FIRECRACKER; peer < PEER_COUNT; peer++) {
        if (bench->peers[peer])
            word_list_add(&words, formatted("--%s=%s", peer_names[peer], bench->peers[peer]));
    }
    for (; *rows; rows++)
        word_list_add(&words, (*rows)->name);
    return words;
}

/* A lab that fails leaves the rows that ran here to be shown. */
static void run_in_lab(struct bench *bench, const struct row *const *rows)
{
    static const char *const lists[] = {"hosts", "rows", "absent"};
    char *program = allocated(realpath("/proc/self/exe", NULL));
    AUTO_BUFFER struct buffer output = {0};
    thaw_error error;
    struct word_list command = lab_command(bench, program, rows);
    if (capture_program(command.words, &output, &error) != THAW_OK)
        bench->cli->status = STATUS_FAILED;
    json_t *results = json_loads(buffer_text(&output), 0, NULL);
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        json_array_extend(json_object_get(bench->cli->result, lists[i]),
                          json_object_get(results, lists[i]));
    for (; !json_object_get(results, "rows") && *rows; rows++)
        record_absence(bench, *rows, "the run in the lab failed");
    json_decref(results);
    free(command.words);
    free(program);
}

/* A peer that cannot be had is no failure. */
static const char *obstacle_to(struct bench *bench, const struct row *row, bool has_linux)
{
    if (row->peer && !has_linux)
        return "needs hardware KVM or the lab";
    if ((row->peer == QEMU || row->peer == VIRTIOFSD) && !bench->peers[QEMU])
        return "runs only with --qemu";
    if (row->peer && !bench->peers[row->peer])
        return "its program is not on PATH";
    return row->peer && row->peer != FIRECRACKER && geteuid() != 0 ? "needs root" : NULL;
}

static int32_t measure(struct bench *bench, thaw_error *error)
{
    const struct row *here[ROWS_MAX] = {0}, *in_lab[ROWS_MAX] = {0};
    size_t here_count = 0, lab_count = 0;
    bool linux_moves;
    thaw_host_info host = {.size = sizeof host};
    TRY(thaw_host_probe(&host, error));
    TRY(choose_lab(&linux_moves, error));
    bool probe_moves = linux_moves && (!host.kvm_accessible || is_set_to("THAW_LAB", "always"));
    bench->clock = getenv("THAW_IN_LAB") ? getenv(LAB_CLOCK_VARIABLE) : NULL;
    bench->clock = bench->clock ? bench->clock : LAB_CLOCK_WALL;
    if (strcmp(bench->wanted_clock, LAB_CLOCK_WALL) != 0 &&
        strcmp(bench->clock, bench->wanted_clock) != 0) {
        if (is_set_to("THAW_IN_LAB", "1") || is_set_to("THAW_LAB", "never"))
            return fail_invalid(error, "only 'thaw lab --clock instructions' counts instructions");
        linux_moves = probe_moves = true;
    }
    bench->where = is_set_to("THAW_IN_LAB", "1")   ? "lab"
                   : host.kvm == THAW_KVM_HARDWARE ? "hardware KVM"
                                                   : "software KVM";

    for (const struct row *row = all_rows; row->name; row++) {
        if (!is_chosen(bench, row))
            continue;
        const char *obstacle =
            obstacle_to(bench, row, linux_moves || host.kvm == THAW_KVM_HARDWARE);
        if (obstacle)
            record_absence(bench, row, obstacle);
        else if (needs_linux(row) ? linux_moves : probe_moves)
            in_lab[lab_count++] = row;
        else
            here[here_count++] = row;
    }
    if (here_count > 0)
        TRY(run_rows(bench, here,
                     bench->parent_folder && *bench->parent_folder ? bench->parent_folder
                                                                   : scratch_folder(),
                     error));
    if (lab_count > 0)
        run_in_lab(bench, in_lab);
    return THAW_OK;
}

static void write_json(struct bench *bench, FILE *file)
{
    json_dumpf(bench->cli->result, file, JSON_COMPACT);
    fputc('\n', file);
}

static int32_t write_file(struct bench *bench, const char *path,
                          void (*fill)(struct bench *bench, FILE *file), thaw_error *error)
{
    if (!path)
        return THAW_OK;
    FILE *file = fopen(path, "we");
    if (!file)
        return fail_system(error, "cannot write %s", path);
    fill(bench, file);
    bool has_failed = ferror(file);
    if (fclose(file) != 0 || has_failed)
        return fail_system(error, "cannot write %s", path);
    return THAW_OK;
}

static void list_rows(struct bench *bench)
{
    json_t *names = result_as_list(bench->cli);
    for (const struct row *row = all_rows; row->name; row++) {
        if (is_chosen(bench, row) && bench->cli->json)
            json_array_append_new(names, json_string(row->name));
        else if (is_chosen(bench, row))
            puts(row->name);
    }
}

static int32_t run_bench(struct invocation *cli, thaw_error *error)
{
    struct bench *bench = cli->own;
    if (bench->wants_list) {
        list_rows(bench);
        return THAW_OK;
    }
    TRY(thaw_support_dir(&bench->support, error));
    start_results(bench);
    TRY(measure(bench, error));
    finish_results(bench, all_rows);
    json_object_set_new(cli->result, "targets", judge_targets(bench));
    if (!bench->cli->json)
        print_table(bench);
    TRY(write_file(bench, bench->json_path, write_json, error));
    return write_file(bench, bench->chart_path, draw_chart, error);
}

const struct command bench_entry = {
    .name = "bench",
    .usage = "[OPTIONS] [ROW...]",
    .summary = "time cold and warm starts, against other monitors too",
    .help =
        "Each clock stops when the guest's checked answer reaches the caller, with the jail on.\n"
        "A ROW is a name such as true/warm, a group such as probe, or a pattern. Without hardware\n"
        "KVM the rows with a Linux guest run in the lab. The status is 1 if a row failed.\n\n"
        "Examples:\n"
        "  thaw bench\n"
        "  thaw bench -n 500 probe/warm probe/pool\n"
        "  thaw bench '*/cold' '*/warm' --svg starts.svg",
    .options = {bench_options, json_option},
    .max_operands = UNLIMITED,
    .check = check_bench,
    OWN_STATE(struct bench, .wanted_clock = LAB_CLOCK_WALL, .pages = 1, .burst = 100,
              .clones = 1000, .transfer_bytes = 64 * MIB),
    .run = run_bench,
};
