/* thaw doctor. */
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "tools/cli/cli.h"
#include "tools/cli/text.h"

#define GATEWAY "thaw-gateway" /* only a sandbox with a network needs it */
#define LITTLE_SPACE (1ULL << 30)

/* A fault keeps sandboxes from running; a remark does not. */
enum weight {
    REMARK,
    FAULT
};

__attribute__((format(printf, 2, 3))) static void advise(enum weight weight, const char *format,
                                                         ...)
{
    char text[THAW_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    json_array_append_new(json_object_get(cli.result, "advice"), json_from_text(text));
    if (weight == FAULT)
        cli.status = STATUS_FAILED;
}

__attribute__((format(printf, 2, 3))) static void show(const char *topic, const char *format, ...)
{
    if (cli.json)
        return;
    va_list arguments;
    va_start(arguments, format);
    printf("%-17s", topic);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

static void record(const char *key, json_t *value)
{
    json_object_set_new(cli.result, key, value);
}

static void examine_kvm(const thaw_host_info *host, bool in_lab)
{
    static const char *const kinds[] = {"none", "software", "hardware"};
    bool forbidden = host->kvm != THAW_KVM_NONE && !host->kvm_accessible;
    record("kvm", json_string(kinds[host->kvm]));
    record("kvm_accessible", json_boolean(host->kvm_accessible));
    record("lab", json_boolean(in_lab));
    show("kvm", "%s%s", kinds[host->kvm], forbidden ? ", which this user may not open" : "");
    show("guests run", "%s", in_lab ? "in the lab" : "on this host");

    if (host->kvm != THAW_KVM_HARDWARE)
        advise(in_lab ? REMARK : FAULT,
               "Linux guests need hardware KVM: turn on VT-x or AMD-V in the firmware, or nested "
               "virtualisation for a cloud machine. %s",
               in_lab ? "Until then the lab stands in: slower, and not a security boundary."
                      : "For development, unset THAW_LAB to use the lab.");
    else if (forbidden)
        advise(in_lab ? REMARK : FAULT,
               "To use /dev/kvm, join its group ('sudo usermod -aG kvm $USER') and log in again.");
}

static void examine_jail(const thaw_host_info *host)
{
    json_t *layers = json_object();
    for (size_t bit = 0; jail_layer_names[bit]; bit++) {
        bool works = host->jail >> bit & 1;
        json_object_set_new(layers, jail_layer_names[bit], json_boolean(works));
        show(bit ? "" : "jail", "%-17s%s", jail_layer_names[bit], works ? "yes" : "no");
    }
    record("jail", layers);
    record("cpu_limit", json_boolean(host->cpu_limit));
    show("cpu limit", "%s", host->cpu_limit ? "yes" : "no; it needs a cgroup v2 in $THAW_CGROUP");
    if (host->jail && !(host->jail & THAW_JAIL_NAMESPACES))
        advise(REMARK, "The jail lacks namespaces, as this host restricts user namespaces.");
    if (host->jail && !(host->jail & THAW_JAIL_LANDLOCK))
        advise(REMARK, "The jail lacks Landlock, which needs Linux 5.13 with it in the lsm= list.");
}

static void examine_support(void)
{
    static const char *const needed[] = {"thaw-vmm", "kernel", "initrd.cpio", "python.ext4",
                                         GATEWAY};
    char *folder = NULL;
    thaw_error error;
    json_t *missing = json_array();
    if (thaw_support_dir(&folder, &error) != THAW_OK)
        advise(FAULT, "%s", error.message);
    for (size_t i = 0; i < sizeof needed / sizeof *needed; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder ? folder : "", needed[i]);
        if (folder && access(path, R_OK) == 0)
            continue;
        json_array_append_new(missing, json_string(needed[i]));
        if (folder)
            advise(strcmp(needed[i], GATEWAY) == 0 ? REMARK : FAULT,
                   "%s is missing or unreadable: run make, or install thaw again.", path);
    }
    show("support files", "%s%s", folder ? folder : "not found",
         folder && json_array_size(missing) ? ", incomplete" : "");
    record("support", json_pack("{s:o, s:o}", "path", json_from_text(folder), "missing", missing));
    thaw_free(folder);
}

static void count_entry(void *count, const thaw_entry *entry)
{
    ++*(int *)count;
    if (entry->damaged)
        advise(REMARK, "'%s' is damaged; 'thaw rm %s' removes it.", entry->name, entry->name);
}

static void examine_store(void)
{
    thaw_error error;
    if (thaw_store_open(NULL, &cli.store, &error) != THAW_OK) {
        advise(FAULT, "The store cannot be opened: %s", error.message);
        record("store", json_null());
        return;
    }
    const char *path = thaw_store_path(cli.store);
    int names = 0;
    if (thaw_store_list(cli.store, count_entry, &names, &error) != THAW_OK)
        advise(FAULT, "%s", error.message);

    /* The folder is made on first use, so the nearest one that exists is what counts. */
    char copy[PATH_MAX];
    char *nearest = copy;
    snprintf(copy, sizeof copy, "%s", path);
    while (access(nearest, F_OK) != 0 && errno == ENOENT && strlen(nearest) > 1)
        nearest = dirname(nearest);
    struct statvfs disk;
    uint64_t free_bytes = statvfs(nearest, &disk) == 0 ? disk.f_bavail * disk.f_frsize : 0;
    if (access(nearest, W_OK | X_OK) != 0)
        advise(FAULT, "Cannot write to %s: set THAW_HOME to a folder of your own.", nearest);
    else if (free_bytes < LITTLE_SPACE)
        advise(REMARK, "The store's disk is nearly full; 'thaw ls' shows what takes the space.");

    show("store", "%s, with %d name%s and %s free", path, names, names == 1 ? "" : "s",
         size_text(free_bytes).text);
    record("store", json_pack("{s:o, s:i, s:I}", "path", json_from_text(path), "names", names,
                              "free_bytes", (json_int_t)free_bytes));
}

static int32_t doctor(thaw_error *error)
{
    bool in_lab;
    thaw_host_info host = {.size = sizeof host};
    CLI_TRY(choose_lab(&in_lab, error));
    record("version", json_string(thaw_version()));
    record("advice", json_array());
    show("version", "%s", thaw_version());
    if (thaw_host_check(&host, error) != THAW_OK) {
        advise(FAULT, "The monitor cannot start: %s", error->message);
        CLI_TRY(thaw_host_probe(&host, error));
    }
    examine_kvm(&host, in_lab);
    examine_jail(&host);
    examine_support();
    examine_store();
    record("ok", json_boolean(cli.status == 0));

    size_t i;
    json_t *advice;
    json_array_foreach (cli.json ? NULL : json_object_get(cli.result, "advice"), i, advice)
        printf("%s- %s\n", i ? "" : "\n", json_string_value(advice));
    return THAW_OK;
}

const struct command doctor_entry = {
    .name = "doctor",
    .usage = "[OPTIONS]",
    .summary = "check this host, and say what to do about it",
    .help =
        "Reports the kind of KVM, the layers of the jail that work here, the support files and\n"
        "the store. The status is 1 if sandboxes cannot run.\n\n"
        "Examples:\n"
        "  thaw doctor\n"
        "  thaw doctor --json",
    .options = {json_option},
    .without_store = true,
    .run = doctor,
};
