/* What the parts of `thaw doctor` share. They gather their findings in cli->result. */
#ifndef TOOLS_CLI_DOCTOR_DOCTOR_H
#define TOOLS_CLI_DOCTOR_DOCTOR_H

#include "tools/common/command.h"
#include "tools/common/host.h"
#include "tools/common/text.h"

/* In the support folder. */
#define PROBE_FILE "probe"
#define APPARMOR_LIMIT "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"

/* ---- findings.c ---- */

/* A fault keeps sandboxes from running; a remark does not. */
enum weight {
    REMARK,
    FAULT
};

__attribute__((format(printf, 3, 4))) void advise(struct invocation *cli, enum weight weight,
                                                  const char *format, ...);

/* One is a line for people, and the other a key for --json. */
__attribute__((format(printf, 3, 4))) void show_fact(struct invocation *cli, const char *topic,
                                                     const char *format, ...);
void note_fact(struct invocation *cli, const char *key, json_t *value);

/* ---- speed.c ---- */

void examine_kernel(struct invocation *cli);
/* Comes before any other VM is made, since one that follows another may be spared a wait. */
void examine_speed(struct invocation *cli, const thaw_host_info *host);

/* ---- trial.c ---- */

void try_probe(struct invocation *cli, const thaw_host_info *host);

/* ---- bug_report.c ---- */

/* Prints the findings and the host's settings, in place of cli->result. */
void print_report(struct invocation *cli);

#endif
