/* thaw bench: picks the rows, runs each here or in the lab, and writes the results. */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dev/bench/bench.h"
#include "tools/common/text.h"

#define ROWS_MAX 256
#define SAMPLES_MAX 1000000
#define PAGES_MAX 20000
#define CROWD_MAX 10000
/* Keeps the disks and snapshots of all contenders in the page cache. */
#define LAB_MEMORY "--memory=8G"
#define TRANSFER_MAX (192 * MIB) /* fits the /dev/shm of the guest */

struct bench bench = {.pages = 1, .burst = 100, .clones = 1000, .transfer_bytes = 64 * MIB};

static bool wants_all, wants_list;
static enum lab_clock wanted_clock;
static const char *json_path, *chart_path, *parent_folder;

static int32_t set_program(const struct flag *flag, const char *text, thaw_error *error)
{
    const char *path = find_program(text);
    return path ? set_text(flag, path, error) : cli_refuse(error, "'%s' is not a program", text);
}

static int32_t set_clock(const struct flag *flag, const char *text, thaw_error *error)
{
    if (!lab_clock_from_name(text, flag->target))
        return cli_refuse(error, "'%s' is neither wall nor instructions", text);
    return THAW_OK;
}

#define AS_PEER(peer) .set = set_program, .target = &bench.peers[peer]

static const struct flag bench_options[] = {
    {"--all", NULL, "run every row, and not only the quick ones", AS_SWITCH(wants_all)},
    {"--list", NULL, "name the rows that would run", AS_SWITCH(wants_list)},
    {"-n, --samples", "N", "samples of each row, but for those on crowds and turns",
     AS_COUNT(bench.samples, 1, SAMPLES_MAX)},
    {"--pages", "N", "pages that the probe writes for its answer (default 1)",
     AS_COUNT(bench.pages, 0, PAGES_MAX)},
    {"--burst", "N", "sandboxes in a burst (default 100)", AS_COUNT(bench.burst, 1, CROWD_MAX)},
    {"--clones", "N", "live probe clones, and ten times the Linux ones (default 1000)",
     AS_COUNT(bench.clones, 1, CROWD_MAX)},
    {"--transfer", "SIZE", "what a row on throughput moves, in whole MiB (default 64M)",
     AS_SIZE(bench.transfer_bytes, MIB, TRANSFER_MAX)},
    {"--clock", "CLOCK", "wall, or instructions to count them in the lab (default wall)",
     .set = set_clock, .target = &wanted_clock},
    {"--firecracker", "PROGRAM", "Firecracker (default: from PATH)", AS_PEER(FIRECRACKER)},
    {"--qemu", "PROGRAM", "qemu-system-x86_64; needs root, and uses the host's vsock",
     AS_PEER(QEMU)},
    {"--runsc", "PROGRAM", "gVisor; needs root (default: from PATH)", AS_PEER(RUNSC)},
    {"--crun", "PROGRAM", "crun; needs root (default: from PATH)", AS_PEER(CRUN)},
    {"--dir", "FOLDER", "where the run keeps its files (default $TMPDIR or /var/tmp)",
     AS_TEXT(parent_folder)},
    {"--save", "FILE", "write what --json prints to FILE", AS_TEXT(json_path)},
    {"--svg", "FILE", "draw cold against warm", AS_TEXT(chart_path)},
    {0},
};

static bool matches(const char *pattern, const struct row *row)
{
    return fnmatch(pattern, row->name, FNM_LEADING_DIR) == 0;
}

static bool is_chosen(const struct row *row)
{
    for (size_t i = 0; i < cli.operands.count; i++) {
        if (matches(cli.operands.words[i], row))
            return true;
    }
    return wants_all || (cli.operands.count == 0 && (row->flags & ROW_QUICK));
}

/* Before the run, so that a mistyped path does not cost its results. */
static int32_t check_output(const char *path, thaw_error *error)
{
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (path && (!file || fclose(file) != 0))
        return cli_fail_errno(error, "cannot write %s", path);
    return THAW_OK;
}

static int32_t check_bench(thaw_error *error)
{
    for (size_t i = 0; i < cli.operands.count; i++) {
        const struct row *row = all_rows;
        while (row->name && !matches(cli.operands.words[i], row))
            row++;
        if (!row->name)
            return cli_refuse(error, "no row is named '%s'; see 'thaw bench --all --list'",
                              cli.operands.words[i]);
    }
    bench.transfer_bytes -= bench.transfer_bytes % MIB;
    /* QEMU's guests are reached through AF_VSOCK, which nobody should open unasked. */
    for (enum peer peer = FIRECRACKER; peer < PEER_COUNT; peer++) {
        if (!bench.peers[peer] && peer != QEMU)
            bench.peers[peer] = find_program(peer_names[peer]);
    }
    CLI_TRY(check_output(json_path, error));
    return check_output(chart_path, error);
}

__attribute__((format(printf, 2, 3))) static void add_word_as(struct word_list *words,
                                                              const char *format, ...)
{
    char *word;
    va_list arguments;
    va_start(arguments, format);
    word_list_add(words, allocated(vasprintf(&word, format, arguments) < 0 ? NULL : word));
    va_end(arguments);
}

/* The lab keeps its files on its own disk, which is faster than the host's files are there. */
static struct word_list lab_command(const char *program, const struct row *const *rows)
{
    struct word_list words = {0};
    const char *const start[] = {
        program, "lab",   LAB_MEMORY, "--clock", lab_clock_name(wanted_clock),
        "--",    program, "bench",    "--json",
    };
    for (size_t i = 0; i < COUNT_OF(start); i++)
        word_list_add(&words, start[i]);
    if (cli.quiet)
        word_list_add(&words, "--quiet");
    if (bench.samples)
        add_word_as(&words, "--samples=%u", bench.samples);
    add_word_as(&words, "--pages=%u", bench.pages);
    add_word_as(&words, "--burst=%u", bench.burst);
    add_word_as(&words, "--clones=%u", bench.clones);
    add_word_as(&words, "--transfer=%" PRIu64, bench.transfer_bytes);
    for (enum peer peer = FIRECRACKER; peer < PEER_COUNT; peer++) {
        if (bench.peers[peer])
            add_word_as(&words, "--%s=%s", peer_names[peer], bench.peers[peer]);
    }
    for (; *rows; rows++)
        word_list_add(&words, (*rows)->name);
    return words;
}

/* A lab that fails leaves the rows that ran here to be shown. */
static void run_in_lab(const struct row *const *rows)
{
    static const char *const lists[] = {"hosts", "rows", "absent"};
    char *program = allocated(realpath("/proc/self/exe", NULL));
    char *output = NULL;
    thaw_error error;
    struct word_list command = lab_command(program, rows);
    if (capture_program(command.words, &output, &error) != THAW_OK)
        cli.status = STATUS_FAILED;
    json_t *results = json_loads(output ? output : "", 0, NULL);
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        json_array_extend(json_object_get(cli.result, lists[i]),
                          json_object_get(results, lists[i]));
    for (; !json_object_get(results, "rows") && *rows; rows++)
        record_absence(*rows, "the run in the lab failed");
    json_decref(results);
    free(command.words);
    free(output);
    free(program);
}

static bool is_set_to(const char *variable, const char *value)
{
    const char *found = getenv(variable);
    return found && strcmp(found, value) == 0;
}

/* A peer that cannot be had is no failure. */
static const char *obstacle_to(const struct row *row, bool has_linux)
{
    if (row->peer && !has_linux)
        return "needs hardware KVM or the lab";
    if (row->peer && !bench.peers[row->peer])
        return row->peer == QEMU ? "runs only with --qemu" : "its program is not on PATH";
    return row->peer && row->peer != FIRECRACKER && geteuid() != 0 ? "needs root" : NULL;
}

static int32_t measure(thaw_error *error)
{
    const struct row *here[ROWS_MAX] = {0}, *in_lab[ROWS_MAX] = {0};
    size_t here_count = 0, lab_count = 0;
    bool linux_moves;
    thaw_host_info host = {.size = sizeof host};
    CLI_TRY(thaw_host_probe(&host, error));
    CLI_TRY(choose_lab(&linux_moves, error));
    bool probe_moves = linux_moves && (!host.kvm_accessible || is_set_to("THAW_LAB", "always"));
    bench.clock = getenv("THAW_IN_LAB") ? getenv(LAB_CLOCK_VARIABLE) : NULL;
    bench.clock = bench.clock ? bench.clock : lab_clock_name(LAB_CLOCK_WALL);
    if (wanted_clock != LAB_CLOCK_WALL && strcmp(bench.clock, lab_clock_name(wanted_clock)) != 0) {
        if (is_set_to("THAW_IN_LAB", "1") || is_set_to("THAW_LAB", "never"))
            return cli_refuse(error, "only 'thaw lab --clock instructions' counts instructions");
        linux_moves = probe_moves = true;
    }
    bench.where = is_set_to("THAW_IN_LAB", "1")   ? "lab"
                  : host.kvm == THAW_KVM_HARDWARE ? "hardware KVM"
                                                  : "software KVM";

    for (const struct row *row = all_rows; row->name; row++) {
        if (!is_chosen(row))
            continue;
        const char *obstacle = obstacle_to(row, linux_moves || host.kvm == THAW_KVM_HARDWARE);
        if (obstacle)
            record_absence(row, obstacle);
        else if (needs_linux(row) ? linux_moves : probe_moves)
            in_lab[lab_count++] = row;
        else
            here[here_count++] = row;
    }
    if (here_count > 0)
        CLI_TRY(run_rows(here, parent_folder && *parent_folder ? parent_folder : scratch_folder(),
                         error));
    if (lab_count > 0)
        run_in_lab(in_lab);
    return THAW_OK;
}

static void write_json(FILE *file)
{
    json_dumpf(cli.result, file, JSON_COMPACT);
    fputc('\n', file);
}

static int32_t write_file(const char *path, void (*fill)(FILE *file), thaw_error *error)
{
    if (!path)
        return THAW_OK;
    FILE *file = fopen(path, "we");
    if (!file)
        return cli_fail_errno(error, "cannot write %s", path);
    fill(file);
    bool has_failed = ferror(file);
    if (fclose(file) != 0 || has_failed)
        return cli_fail_errno(error, "cannot write %s", path);
    return THAW_OK;
}

static void list_rows(void)
{
    json_t *names = result_as_list();
    for (const struct row *row = all_rows; row->name; row++) {
        if (is_chosen(row) && cli.json)
            json_array_append_new(names, json_string(row->name));
        else if (is_chosen(row))
            puts(row->name);
    }
}

static int32_t run_bench(thaw_error *error)
{
    if (wants_list) {
        list_rows();
        return THAW_OK;
    }
    CLI_TRY(thaw_support_dir(&bench.support, error));
    start_results();
    CLI_TRY(measure(error));
    finish_results();
    if (!cli.json)
        print_table();
    CLI_TRY(write_file(json_path, write_json, error));
    return write_file(chart_path, draw_chart, error);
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
    .run = run_bench,
};
