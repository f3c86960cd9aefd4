#include "guest-init/cgroup.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/util.h"
#include "guest-init/setting.h"

#define PARENT "thaw"
/* Kept from user code, for init and the kernel's own needs: this much, and a share of the rest. */
#define MEMORY_RESERVE (6 * MIB)
#define MEMORY_RESERVE_SHARE 64
/* A task that is stuck in the kernel for longer cannot run user code before the thaw either. */
#define FREEZE_WAIT_MS 1000
#define FIRST_FREEZE_PAUSE_NS 100000

struct cgroup {
    int fd;
    char name[sizeof "thaw-4294967295"];
    bool reusable;
    struct cgroup *next;
};

static int parent = -1;
static int freezer = -1;
static uint64_t tasks_max;
static struct cgroup *spare;
static struct cgroup *released;

/* One by one, since a caller's own kernel may lack some. */
static void enable_controllers(int directory, const char *const *controllers)
{
    for (; *controllers; controllers++)
        setting_write(directory, "cgroup.subtree_control", *controllers);
}

bool cgroups_open(void)
{
    static const char *const for_commands[] = {"+memory", "+pids", "+cpu", NULL};
    static const char *const for_containers[] = {"+cpuset", "+io", NULL};
    AUTO_CLOSE int root = open(CGROUP_MOUNT, O_DIRECTORY | O_CLOEXEC);
    if (root < 0 || mkdirat(root, PARENT, 0755) < 0)
        return false;
    parent = openat(root, PARENT, O_DIRECTORY | O_CLOEXEC);
    freezer = openat(parent, "cgroup.freeze", O_WRONLY | O_CLOEXEC);
    /* Before the parent has controllers for its children, after which no process may enter it. */
    if (freezer < 0 || !cgroup_namespace_enter(parent))
        return false;
    enable_controllers(root, for_commands);
    enable_controllers(root, for_containers);
    enable_controllers(parent, for_commands);
    uint64_t memory = setting_read(AT_FDCWD, "/proc/meminfo", "MemFree:") * KIB;
    uint64_t reserve = MIN(MEMORY_RESERVE + memory / MEMORY_RESERVE_SHARE, memory / 2);
    setting_write_number(parent, "memory.max", memory - reserve);
    tasks_max = setting_read(AT_FDCWD, "/proc/sys/kernel/threads-max", "") / 2;
    return true;
}

/* Linux announces at most one change in 10 ms or so, so the file is read again sooner than that. */
bool cgroup_await_frozen(int events)
{
    struct pollfd change = {.fd = events, .events = POLLPRI};
    int64_t pause_ns = FIRST_FREEZE_PAUSE_NS;
    for (int64_t waited_ns = 0; !setting_read_from(events, "frozen "); pause_ns += pause_ns / 2) {
        if (waited_ns >= FREEZE_WAIT_MS * NS_PER_MS)
            return false;
        ppoll(&change, 1, &(struct timespec){.tv_nsec = pause_ns}, NULL);
        waited_ns += pause_ns;
    }
    return true;
}

void cgroups_freeze(void)
{
    if (parent < 0 || write(freezer, "1", 1) < 0)
        return;
    AUTO_CLOSE int events = openat(parent, "cgroup.events", O_RDONLY | O_CLOEXEC);
    /* The tasks freeze only once they get the CPU. */
    sched_yield();
    cgroup_await_frozen(events);
}

void cgroups_thaw(void)
{
    if (parent >= 0 && write(freezer, "0", 1) < 0)
        perror("guest-init: cannot thaw");
}

uint64_t cgroups_cpu_us(void)
{
    return parent < 0 ? 0 : setting_read(parent, "cpu.stat", "usage_usec ");
}

static void destroy(struct cgroup *cgroup)
{
    close_fd(&cgroup->fd);
    unlinkat(parent, cgroup->name, AT_REMOVEDIR);
    free(cgroup);
}

static struct cgroup *create(void)
{
    static unsigned count;
    struct cgroup *cgroup = calloc(1, sizeof *cgroup);
    if (!cgroup)
        return NULL;
    snprintf(cgroup->name, sizeof cgroup->name, "thaw-%u", ++count);
    mkdirat(parent, cgroup->name, 0755);
    cgroup->fd = openat(parent, cgroup->name, O_DIRECTORY | O_CLOEXEC);
    if (cgroup->fd < 0) {
        free(cgroup);
        return NULL;
    }
    setting_write(cgroup->fd, "memory.oom.group", "1");
    setting_write_number(cgroup->fd, "pids.max", tasks_max);
    cgroup->reusable = true;
    return cgroup;
}

/* Reuse is quicker, and a removed cgroup stays in memory for as long as pages that it read. */
void cgroups_tidy(void)
{
    for (struct cgroup **place = &released; *place;) {
        struct cgroup *cgroup = *place;
        if (cgroup_populated(cgroup)) {
            place = &cgroup->next;
            continue;
        }
        *place = cgroup->next;
        if (!spare && cgroup->reusable && !cgroup_ran_out_of_memory(cgroup))
            spare = cgroup;
        else
            destroy(cgroup);
    }
    if (!spare && parent >= 0)
        spare = create();
}

bool cgroup_take(enum oom_victim victim, struct cgroup **cgroup)
{
    *cgroup = NULL;
    if (parent < 0)
        return true;
    *cgroup = spare ? TAKE_POINTER(spare) : create();
    if (*cgroup && victim == OOM_KILLS_LARGEST) {
        setting_write((*cgroup)->fd, "memory.oom.group", "0");
        (*cgroup)->reusable = false;
    }
    return *cgroup != NULL;
}

void cgroup_release(struct cgroup *cgroup)
{
    if (!cgroup)
        return;
    cgroup->next = released;
    released = cgroup;
    cgroups_tidy();
}

int cgroup_fd(const struct cgroup *cgroup)
{
    return cgroup->fd;
}

bool cgroup_kill(struct cgroup *cgroup)
{
    if (!cgroup)
        return false;
    /* Linux also kills whatever is cloned into it later. */
    cgroup->reusable = false;
    return setting_write(cgroup->fd, "cgroup.kill", "1");
}

bool cgroup_populated(const struct cgroup *cgroup)
{
    return cgroup && setting_read(cgroup->fd, "cgroup.events", "populated ");
}

bool cgroup_ran_out_of_memory(const struct cgroup *cgroup)
{
    return cgroup && setting_read(cgroup->fd, "memory.events", "oom_kill ");
}

void cgroup_set_frozen(struct cgroup *cgroup, bool frozen)
{
    if (cgroup)
        setting_write(cgroup->fd, "cgroup.freeze", frozen ? "1" : "0");
}
