/* Describes the caller to the lab's init: who, where, when, and what to run. */
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dev/lab/caller.h"

enum {
    KVM_GID_IF_HOST_HAS_NONE = 65533,
    MAX_GROUPS = 4096
};

static void describe_user(struct lab_job *job, const struct lab_options *options,
                          struct buffer *groups)
{
    const struct group *kvm = getgrnam("kvm");
    job->kvm_gid = kvm ? kvm->gr_gid : KVM_GID_IF_HOST_HAS_NONE;
    job->umask = umask(0);
    umask(job->umask);

    if (options->switch_user) {
        const struct passwd *account = getpwuid(options->user);
        job->uid = options->user;
        job->gid = account ? account->pw_gid : options->user;
    } else {
        job->uid = geteuid();
        job->gid = getegid();
        gid_t own[MAX_GROUPS];
        int count = getgroups(MAX_GROUPS, own);
        buffer_add(groups, own, count > 0 ? count * sizeof *own : 0);
    }
    buffer_add(groups, &job->kvm_gid, sizeof job->kvm_gid);
    job->group_count = groups->length / sizeof(gid_t);
}

static void append_string(struct buffer *buffer, const char *string)
{
    buffer_add(buffer, string, strlen(string) + 1);
}

static uint32_t append_strings(struct buffer *buffer, char *const strings[])
{
    uint32_t count = 0;
    for (; strings[count]; count++)
        append_string(buffer, strings[count]);
    return count;
}

void lab_send_job(struct link *link, struct lab_job *job, const struct lab_options *options,
                  const char *directory, char *const argv[])
{
    struct buffer tail = {0}, whole = {0};
    describe_user(job, options, &tail);
    append_string(&tail, directory);
    job->argument_count = append_strings(&tail, argv);
    job->variable_count = append_strings(&tail, environ);
    if (getentropy(job->seed, sizeof job->seed) != 0)
        abort();
    clock_gettime(CLOCK_REALTIME, &job->now);

    buffer_add(&whole, job, sizeof *job);
    buffer_add(&whole, tail.data, tail.length);
    link_send(link, (struct link_frame){.type = LINK_JOB, .length = whole.length}, whole.data);
    buffer_free(&tail);
    buffer_free(&whole);
}
