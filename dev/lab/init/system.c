/* Makes the lab look like an ordinary Linux host. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/random.h>
#include <net/if.h>
#include <net/route.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "dev/lab/init/init.h"

enum {
    OPEN_FILES = 1024,
    MAX_OPEN_FILES = 512 * 1024
};

int must(long result, const char *what)
{
    if (result < 0) {
        fprintf(stderr, "lab init: %s: %s\n", what, strerror(errno));
        exit(EXIT_FAILURE);
    }
    return (int)result;
}

static void write_file(const char *path, const char *text)
{
    int fd = must(open(path, O_WRONLY | O_CLOEXEC), path);
    must(write(fd, text, strlen(text)), path);
    close(fd);
}

static void mount_new(const char *source, const char *path, const char *type, const char *options)
{
    mkdir(path, 0755);
    must(mount(source, path, type, 0, options), path);
}

/* Their names sort in the order in which they depend on each other. */
static void load_modules(void)
{
    glob_t modules;
    if (glob("/*.ko", 0, NULL, &modules) != 0)
        return;
    for (size_t i = 0; i < modules.gl_pathc; i++) {
        const char *path = modules.gl_pathv[i];
        int fd = must(open(path, O_RDONLY | O_CLOEXEC), path);
        must(syscall(SYS_finit_module, fd, "", 0), path);
        close(fd);
        unlink(path);
    }
    globfree(&modules);
}

static void set_address(struct sockaddr *place, const char *address)
{
    struct sockaddr_in value = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address)};
    memcpy(place, &value, sizeof value);
}

static void start_network(void)
{
    int fd = must(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
    must(ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}), "lo");
    if (if_nametoindex("eth0")) {
        /* The fixed addresses of QEMU's user-mode network. */
        struct ifreq nic = {.ifr_name = "eth0", .ifr_flags = IFF_UP};
        must(ioctl(fd, SIOCSIFFLAGS, &nic), "eth0");
        set_address(&nic.ifr_addr, "10.0.2.15");
        must(ioctl(fd, SIOCSIFADDR, &nic), "eth0's address");
        set_address(&nic.ifr_netmask, "255.255.255.0");
        must(ioctl(fd, SIOCSIFNETMASK, &nic), "eth0's mask");
        struct rtentry route = {.rt_flags = RTF_UP | RTF_GATEWAY};
        set_address(&route.rt_dst, "0.0.0.0");
        set_address(&route.rt_genmask, "0.0.0.0");
        set_address(&route.rt_gateway, "10.0.2.2");
        must(ioctl(fd, SIOCADDRT, &route), "the default route");
    }
    close(fd);
}

/* The host's resolver may listen on its loopback, which the lab cannot reach. */
static void use_qemu_resolver(void)
{
    close(must(creat("/dev/resolv.conf", 0644), "resolv.conf"));
    write_file("/dev/resolv.conf", "nameserver 10.0.2.3\n");
    if (access("/etc/resolv.conf", F_OK) == 0)
        must(mount("/dev/resolv.conf", "/etc/resolv.conf", NULL, MS_BIND, NULL), "resolv.conf");
}

void system_boot(void)
{
    static const char *const for_everyone[] = {"/dev/net/tun", "/dev/fuse"};
    static const char *const links[][2] = {
        {"/proc/self/fd", "/dev/fd"},
        {"/proc/self/fd/0", "/dev/stdin"},
        {"/proc/self/fd/1", "/dev/stdout"},
        {"/proc/self/fd/2", "/dev/stderr"},
    };
    mount_new("devtmpfs", "/dev", "devtmpfs", NULL);
    mount_new("proc", "/proc", "proc", NULL);
    mount_new("sysfs", "/sys", "sysfs", NULL);
    /* For the benchmark, which counts VM exits. */
    mount_new("debugfs", "/sys/kernel/debug", "debugfs", NULL);
    mount_new("devpts", "/dev/pts", "devpts", "mode=620,ptmxmode=666");
    mount_new("tmpfs", "/dev/shm", "tmpfs", NULL);
    mount_new("cgroup2", "/sys/fs/cgroup", "cgroup2", "nsdelegate");
    write_file("/sys/fs/cgroup/cgroup.subtree_control", "+cpu +cpuset +io +memory +pids");
    load_modules();
    mount_new("/dev/vda", LAB_SCRATCH_DIR, "ext4", "noinit_itable,nobarrier");
    must(chmod(LAB_SCRATCH_DIR, S_ISVTX | ACCESSPERMS), LAB_SCRATCH_DIR);
    must(chmod("/dev/kvm", 0660), "/dev/kvm");
    for (size_t i = 0; i < COUNT_OF(for_everyone); i++)
        must(chmod(for_everyone[i], DEFFILEMODE), for_everyone[i]);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        must(symlink(links[i][0], links[i][1]), links[i][1]);
    must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){OPEN_FILES, MAX_OPEN_FILES}), "setrlimit");
    must(sethostname("localhost", strlen("localhost")), "sethostname");
    start_network();
}

/* Every lab resumes from the same saved machine. */
static void reseed(const struct lab_job *job)
{
    int fd = must(open("/dev/urandom", O_WRONLY | O_CLOEXEC), "/dev/urandom");
    must(write(fd, job->seed, sizeof job->seed), "adding entropy");
    must(ioctl(fd, RNDRESEEDCRNG), "reseeding");
    close(fd);
}

/* The new root goes on top of the old: a mere chroot would forbid user namespaces. */
static void switch_root(void)
{
    static const char *const kept[] = {"/dev", "/proc", "/sys"};
    mount_new("host", "/host", "virtiofs", NULL);
    must(chdir("/host"), "/host");
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        must(mount(kept[i], kept[i] + 1, NULL, MS_MOVE, NULL), kept[i]);
    must(mount(".", "/", NULL, MS_MOVE, NULL), "moving the root");
    must(chroot("."), "chroot");
}

void system_set_clock(const struct lab_job *job)
{
    struct timespec own;
    clock_gettime(CLOCK_REALTIME, &own);
    int64_t behind_ms = (job->now.tv_sec - own.tv_sec) * MS_PER_SECOND +
                        (job->now.tv_nsec - own.tv_nsec) / NS_PER_MS;
    /* The job's time is as old as its way here was long, so a little ahead is right. */
    if (behind_ms > 0 || behind_ms < -MS_PER_SECOND)
        must(clock_settime(CLOCK_REALTIME, &job->now), "setting the clock");
}

void system_adopt(const struct lab_job *job, const char *user_space)
{
    reseed(job);
    must(chown("/dev/kvm", 0, job->kvm_gid), "/dev/kvm");
    switch_root();
    if (if_nametoindex("eth0"))
        use_qemu_resolver();
    if (user_space) {
        must(mount(user_space, "/usr", NULL, MS_BIND, NULL), user_space);
        must(mount(NULL, "/usr", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL), user_space);
    }
}
