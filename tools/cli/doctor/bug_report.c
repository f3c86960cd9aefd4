/*
 * `thaw doctor --report`. It reads only the settings that are listed here: no variable of the
 * environment, kernel command line, host name or stored name, any of which may be a secret.
 */
#include <gnu/libc-version.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "tools/cli/doctor/doctor.h"

#define INDENT 2

static const struct {
    const char *name;
    const char *path;
    const char *key;
} settings[] = {
    {"distribution", "/etc/os-release", "PRETTY_NAME="},
    {"cpu", "/proc/cpuinfo", "model name"},
    {"cpu_implementer", "/proc/cpuinfo", "CPU implementer"},
    {"cpu_part", "/proc/cpuinfo", "CPU part"},
    {"cpu_flags", "/proc/cpuinfo", "flags"},
    {"cpu_features", "/proc/cpuinfo", "Features"},
    {"vmx_flags", "/proc/cpuinfo", "vmx flags"},
    {"microcode", "/proc/cpuinfo", "microcode"},
    {"memory", "/proc/meminfo", "MemTotal"},
    {"machine_vendor", "/sys/class/dmi/id/sys_vendor", ""},
    {"clock_source", "/sys/devices/system/clocksource/clocksource0/current_clocksource", ""},
    {"huge_pages", "/sys/kernel/mm/transparent_hugepage/enabled", ""},
    {"kvm.nx_huge_pages", "/sys/module/kvm/parameters/nx_huge_pages", ""},
    {"kvm.tdp_mmu", "/sys/module/kvm/parameters/tdp_mmu", ""},
    {"kvm_intel.ept", "/sys/module/kvm_intel/parameters/ept", ""},
    {"kvm_intel.unrestricted_guest", "/sys/module/kvm_intel/parameters/unrestricted_guest", ""},
    {"kvm_intel.enable_apicv", "/sys/module/kvm_intel/parameters/enable_apicv", ""},
    {"kvm_amd.npt", "/sys/module/kvm_amd/parameters/npt", ""},
    {"kvm_amd.avic", "/sys/module/kvm_amd/parameters/avic", ""},
    {"security_modules", "/sys/kernel/security/lsm", ""},
    {"seccomp_mode", "/proc/self/status", "Seccomp:"},
    {"max_user_namespaces", "/proc/sys/user/max_user_namespaces", ""},
    {"apparmor_restricts_user_namespaces", APPARMOR_LIMIT, ""},
    {"max_map_count", "/proc/sys/vm/max_map_count", ""},
    {"overcommit_memory", "/proc/sys/vm/overcommit_memory", ""},
    {"max_processes", "/proc/self/limits", "Max processes"},
    {"max_open_files", "/proc/self/limits", "Max open files"},
};

static json_t *describe_host(void)
{
    struct utsname system = {0};
    uname(&system);
    json_t *host = allocated(json_pack(
        "{s:o, s:o, s:s, s:i, s:i, s:b}", "architecture", json_from_text(system.machine),
        "kernel_build", json_from_text(system.version), "glibc", gnu_get_libc_version(), "cpus",
        (int)sysconf(_SC_NPROCESSORS_ONLN), "page_size", getpagesize(), "root", geteuid() == 0));
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        char *value = read_field(settings[i].path, settings[i].key);
        if (value)
            json_object_set_new(host, settings[i].name, json_from_text(value));
        free(value);
    }
    return host;
}

/* Paths would tell the user's name. */
static void print_without_home(const char *text)
{
    const char *home = getenv("HOME");
    size_t length = home ? strlen(home) : 0;
    while (length > 0 && home[length - 1] == '/')
        length--;
    for (const char *found; length > 0 && (found = memmem(text, strlen(text), home, length));
         text = found + length)
        printf("%.*s~", (int)(found - text), text);
    puts(text);
}

void print_report(struct invocation *cli)
{
    note_fact(cli, "host", describe_host());
    char *text = allocated(json_dumps(cli->result, JSON_INDENT(INDENT)));
    print_without_home(text);
    free(text);
    json_decref(cli->result);
    cli->result = NULL;
}
