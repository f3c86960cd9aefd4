/*
 * All user code runs below one cgroup, and each command in one of its own. User code sees that one
 * as the root, so the cgroups that it makes, as for containers, are frozen and counted with the
 * rest. init, and a child that it merely forks, stay outside.
 *
 * Before cgroups_open, as in unit tests, there are none: a cgroup is NULL, and these calls do
 * nothing.
 */
#ifndef GUEST_INIT_CGROUP_H
#define GUEST_INIT_CGROUP_H

#include <stdbool.h>
#include <stdint.h>

#define CGROUP_MOUNT "/sys/fs/cgroup"

struct cgroup;

enum oom_victim {
    OOM_KILLS_ALL,
    OOM_KILLS_LARGEST, /* for a shell or an interpreter, which should outlive a greedy child */
};

bool cgroups_open(void);
void cgroups_freeze(void);
void cgroups_thaw(void);

/* cgroup_namespace.c. Shows `directory` as the root, to init and to all that it starts. */
bool cgroup_namespace_enter(int directory);

/* The CPU time of all user code so far. */
uint64_t cgroups_cpu_us(void);

/* Waits a while for the open cgroup.events to say so. */
bool cgroup_await_frozen(int events);

/* Clears away the cgroups that have emptied, and has one ready for the next command. */
void cgroups_tidy(void);

bool cgroup_take(enum oom_victim victim, struct cgroup **cgroup);
/* What still runs in it lives on. */
void cgroup_release(struct cgroup *cgroup);

int cgroup_fd(const struct cgroup *cgroup);
bool cgroup_kill(struct cgroup *cgroup);
bool cgroup_populated(const struct cgroup *cgroup);
bool cgroup_ran_out_of_memory(const struct cgroup *cgroup);
void cgroup_set_frozen(struct cgroup *cgroup, bool frozen);

#endif
