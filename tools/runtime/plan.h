/*
 * What a configuration comes to. Making a plan finds all that is wrong with it, and leaves nothing
 * behind but a cached filter. Its memory lasts as long as the process.
 */
#ifndef TOOLS_RUNTIME_PLAN_H
#define TOOLS_RUNTIME_PLAN_H

#include "tools/runtime/config.h"
#include "wire/container.h"

/* Adds a step of wire/container.h with its arguments. */
#define ADD_STEP(steps, ...) add_step(steps, (const char *const[]){__VA_ARGS__, NULL})
void add_step(struct buffer *steps, const char *const *words);

struct digits {
    char text[NUMBER_SIZE];
};

struct digits digits_of(uint64_t number);
#define DIGITS(number) (digits_of(number).text)

/* A folder or file of the host that the guest gets, under its name in CONTAINER_SHARE. */
struct source {
    char *name;
    char *path;
    bool is_read_only;
    bool is_recursive;
    char **writable; /* the mounts within a read-only one that are not, as relative paths */
};

struct limits {
    uint64_t memory_bytes; /* 0 for no limit */
    uint32_t cpus;         /* likewise */
    char **host_settings;  /* "FILE=VALUE", for the host's cgroup */
    struct buffer steps;   /* for the guest's */
};

struct plan {
    const struct runtime *runtime;
    const json_t *config;
    path_t cgroup;
    struct limits limits;
    struct network_choices network;
    struct source *sources;
    size_t source_count;
    struct buffer steps; /* but for those that depend on the host's namespaces */
};

/* Relative paths start at the working directory, which is the bundle. */
int32_t plan_make(struct plan *plan, const struct runtime *runtime, const json_t *config,
                  thaw_error *error);

/* ---- Its parts, each in the file of that name ---- */

/* namespaces.c. The last is for the keeper, and adds the steps for the names that it finds. */
int32_t namespaces_check(const struct plan *plan, thaw_error *error);
bool namespaces_join_pids(const json_t *config);
int32_t namespaces_enter(const json_t *config, struct buffer *steps, thaw_error *error);

/* limits.c */
int32_t limits_read(struct limits *limits, const json_t *config, thaw_error *error);
uint64_t limits_guest_memory(const struct limits *limits);

/* mounts.c */
int32_t mounts_plan(struct plan *plan, thaw_error *error);
extern const struct named flags_to_set[], flags_to_clear[];

/* tree.c. The second is for the keeper: it gathers the sources in a folder that only it sees. */
int32_t tree_find_writable(struct source *source, thaw_error *error);
int32_t tree_build(const struct plan *plan, const char *path, thaw_error *error);

/* network.c. The second comes after the hooks, which may have changed resolv.conf. */
int32_t network_read(struct network_choices *network, const json_t *config, thaw_error *error);
int32_t network_finish(struct plan *plan, struct buffer *steps, thaw_error *error);

/* process.c. `process` is that of `config`, or one for `exec`. */
int32_t process_plan(struct buffer *steps, const struct runtime *runtime, const json_t *config,
                     const json_t *process, thaw_error *error);
extern const struct named capabilities[];

/* seccomp.c */
int32_t seccomp_plan(struct buffer *steps, const struct runtime *runtime, const json_t *profile,
                     thaw_error *error);

#endif
