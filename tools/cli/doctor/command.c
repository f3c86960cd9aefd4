/* thaw doctor. */
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "tools/cli/doctor/doctor.h"

#define LITTLE_SPACE (1ULL << 30)

struct doctor_state {
    bool wants_report;
};
#define OWN(member) struct doctor_state, member

static void examine_kvm(struct invocation *cli, const thaw_host_info *host, bool in_lab)
{
    static const char *const kinds[] = {"none", "software", "hardware"};
    bool forbidden = host->kvm != THAW_KVM_NONE && !host->kvm_accessible;
    note_fact(cli, "kvm", json_string(kinds[host->kvm]));
    note_fact(cli, "kvm_accessible", json_boolean(host->kvm_accessible));
    note_fact(cli, "lab", json_boolean(in_lab));
    show_fact(cli, "kvm", "%s%s", kinds[host->kvm],
              forbidden ? ", which this user may not open" : "");
    show_fact(cli, "guests run", "%s", in_lab ? "in the lab" : "on this host");

    if (host->kvm != THAW_KVM_HARDWARE)
        advise(cli, in_lab ? REMARK : FAULT,
               "Linux guests need hardware KVM: turn on VT-x or AMD-V in the firmware, or nested "
               "virtualisation for a cloud machine. %s",
               in_lab ? "Until then the lab stands in: slower, and not a security boundary."
                      : "For development, unset THAW_LAB to use the lab.");
    else if (forbidden)
        advise(cli, in_lab ? REMARK : FAULT,
               "To use /dev/kvm, join its group ('sudo usermod -aG kvm $USER') and log in again.");
}

static void examine_jail(struct invocation *cli, const thaw_host_info *host)
{
    json_t *layers = json_object();
    for (size_t bit = 0; jail_layer_names[bit]; bit++) {
        bool works = host->jail >> bit & 1;
        json_object_set_new(layers, jail_layer_names[bit], json_boolean(works));
        show_fact(cli, bit ? "" : "jail", "%-17s%s", jail_layer_names[bit], works ? "yes" : "no");
    }
    note_fact(cli, "jail", layers);
    note_fact(cli, "cpu_limit", json_boolean(host->cpu_limit));
    show_fact(cli, "cpu limit", "%s",
              host->cpu_limit ? "yes" : "no; it needs a cgroup v2 in $THAW_CGROUP");
    if (host->jail && !(host->jail & THAW_JAIL_NAMESPACES))
        advise(cli, REMARK, "The jail lacks namespaces, as this host restricts user namespaces. %s",
               read_number(APPARMOR_LIMIT, "") > 0
                   ? "thaw's Debian package has an AppArmor profile that allows them."
                   : "In a container, allow unshare and mount; on a host, look at the sysctl "
                     "user.max_user_namespaces.");
    if (host->jail && !(host->jail & THAW_JAIL_LANDLOCK))
        advise(cli, REMARK,
               "The jail lacks Landlock, which needs Linux 5.13 with it in the lsm= list.");
}

static void examine_support(struct invocation *cli)
{
    /* Only a sandbox with a network, with a mount, or that is started needs the last three. */
    static const struct {
        const char *name;
        bool is_optional;
    } needed[] = {
        {"thaw-vmm", false}, {"kernel", false},      {"initrd.cpio", false}, {"python.ext4", false},
        {PROBE_FILE, false}, {"thaw-gateway", true}, {"thaw-share", true},   {"thaw-holder", true},
    };
    char *folder = NULL;
    thaw_error error;
    json_t *missing = json_array();
    if (thaw_support_dir(&folder, &error) != THAW_OK)
        advise(cli, FAULT, "%s", error.message);
    for (size_t i = 0; i < COUNT_OF(needed); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder ? folder : "", needed[i].name);
        if (folder && access(path, R_OK) == 0)
            continue;
        json_array_append_new(missing, json_string(needed[i].name));
        if (folder)
            advise(cli, needed[i].is_optional ? REMARK : FAULT,
                   "%s is missing or unreadable: run make, or install thaw again.", path);
    }
    show_fact(cli, "support files", "%s%s", folder ? folder : "not found",
              folder && json_array_size(missing) ? ", incomplete" : "");
    note_fact(cli, "support",
              json_pack("{s:o, s:o}", "path", json_from_text(folder), "missing", missing));
    thaw_free(folder);
}

struct name_counts {
    int all;
    int damaged;
};

static void count_entry(void *context, const thaw_entry *entry)
{
    struct name_counts *counts = context;
    counts->all++;
    counts->damaged += entry->damaged != 0;
}

static void examine_store(struct invocation *cli)
{
    thaw_error error;
    if (thaw_store_open(NULL, &cli->store, &error) != THAW_OK) {
        advise(cli, FAULT, "The store cannot be opened: %s", error.message);
        note_fact(cli, "store", json_null());
        return;
    }
    const char *path = thaw_store_path(cli->store);
    struct name_counts names = {0};
    if (thaw_store_list(cli->store, count_entry, &names, &error) != THAW_OK)
        advise(cli, FAULT, "%s", error.message);
    if (names.damaged > 0)
        advise(cli, REMARK,
               "%d of the stored names cannot be restored. 'thaw ls' shows them as damaged, and "
               "using one says why and what to do.",
               names.damaged);

    /* The folder is made on first use, so the nearest one that exists is what counts. */
    char copy[PATH_MAX];
    char *nearest = copy;
    snprintf(copy, sizeof copy, "%s", path);
    while (access(nearest, F_OK) != 0 && errno == ENOENT && strlen(nearest) > 1)
        nearest = dirname(nearest);
    struct statvfs disk;
    uint64_t free_bytes = statvfs(nearest, &disk) == 0 ? disk.f_bavail * disk.f_frsize : 0;
    if (access(nearest, W_OK | X_OK) != 0)
        advise(cli, FAULT, "Cannot write to %s: set THAW_HOME to a folder of your own.", nearest);
    else if (free_bytes < LITTLE_SPACE)
        advise(cli, REMARK,
               "The store's disk is nearly full; 'thaw ls' shows what takes the space.");

    show_fact(cli, "store", "%s, with %d name%s and %s free", path, names.all,
              names.all == 1 ? "" : "s", size_text(free_bytes).text);
    note_fact(cli, "store",
              json_pack("{s:o, s:i, s:I}", "path", json_from_text(path), "names", names.all,
                        "free_bytes", (json_int_t)free_bytes));
}

static int32_t doctor(struct invocation *cli, thaw_error *error)
{
    struct doctor_state *own = cli->own;
    bool in_lab;
    thaw_host_info host = {.size = sizeof host};
    TRY(choose_lab(&in_lab, error));
    cli->json |= own->wants_report;
    note_fact(cli, "version", json_string(thaw_version()));
    note_fact(cli, "advice", json_array());
    show_fact(cli, "version", "%s", thaw_version());
    if (thaw_host_check(&host, error) != THAW_OK) {
        advise(cli, FAULT, "The monitor cannot start: %s", error->message);
        TRY(thaw_host_probe(&host, error));
    }
    examine_kvm(cli, &host, in_lab);
    examine_kernel(cli);
    examine_speed(cli, &host);
    try_probe(cli, &host);
    examine_jail(cli, &host);
    examine_support(cli);
    examine_store(cli);
    note_fact(cli, "ok", json_boolean(cli->status == 0));
    if (own->wants_report)
        print_report(cli);

    size_t i;
    json_t *advice;
    json_array_foreach (cli->json ? NULL : json_object_get(cli->result, "advice"), i, advice)
        printf("%s- %s\n", i ? "" : "\n", json_string_value(advice));
    return THAW_OK;
}

static const struct flag doctor_options[] = {
    {"--report", NULL, "print what a bug report needs, with no secret in it",
     AS_SWITCH(OWN(wants_report))},
    {0},
};

const struct command doctor_entry = {
    .name = "doctor",
    .usage = "[OPTIONS]",
    .summary = "check this host, and say what to do about it",
    .help =
        "Boots, snapshots and restores a small guest, and checks KVM, the jail, the support files\n"
        "and the store. It names what is slow or missing, with the remedy. The status is 1 if\n"
        "sandboxes cannot run.\n\n"
        "Examples:\n"
        "  thaw doctor\n"
        "  thaw doctor --json\n"
        "  thaw doctor --report >report.json",
    .options = {doctor_options, json_option},
    .without_store = true,
    OWN_STATE(struct doctor_state, 0),
    .run = doctor,
};
