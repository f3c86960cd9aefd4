/* The ways to start a sandbox. Each leaves the guest running but frozen, until it is handed over.
 */
#ifndef LIB_LAUNCH_LAUNCH_H
#define LIB_LAUNCH_LAUNCH_H

#include "lib/sandbox/sandbox.h"

/* In the support folder. */
#define KERNEL_FILE "kernel"
#define INITRD_FILE "initrd.cpio"

#define START_TIMEOUT_MS (10 * 60 * MS_PER_SECOND)

/* A start under way. */
struct launch {
    thaw_store *store;
    const char *name;                    /* of what it starts from */
    const thaw_sandbox_options *options; /* checked */
    deadline_t deadline;
    struct settings settings;
    bool is_for_holder;
};

static inline void launch_clear(struct launch *launch)
{
    settings_clear(&launch->settings);
}
#define AUTO_LAUNCH __attribute__((cleanup(launch_clear)))

/* ---- options.c ---- */

int32_t launch_read_options(thaw_sandbox_options *own, const thaw_sandbox_options *given,
                            thaw_error *error);

/* For a named sandbox that is to be resumed. */
int32_t launch_check_keeps_machine(const thaw_sandbox_options *options, thaw_error *error);

/* In these two, `source` may be NULL with an own agent. The options' limits go over its own. */
int32_t launch_load_settings(struct launch *launch, const struct snapshot *source,
                             enum transition way, thaw_error *error);
int32_t launch_choose_shape(const thaw_sandbox_options *options, const struct snapshot *source,
                            struct shape *shape, thaw_error *error);

/* ---- boot.c ---- */

/* Boots the disks of `source`. */
int32_t launch_boot(const struct launch *launch, const struct snapshot *source,
                    thaw_sandbox **sandbox, thaw_error *error);

/* The same for a name that stays what it is: one with an own agent keeps that. */
int32_t launch_reboot(const struct launch *launch, const struct snapshot *stored,
                      thaw_sandbox **sandbox, thaw_error *error);

/* ---- hand_over.c ---- */

/* Gives it its user's defaults, log and network, and wakes it. */
int32_t launch_hand_over(thaw_sandbox *sandbox, const thaw_sandbox_options *options,
                         enum agent_wake wake, deadline_t deadline, thaw_error *error);

/* ---- create.c ---- */

/* Boots or restores, as the options say. */
int32_t launch_new(struct launch *launch, thaw_sandbox **sandbox, thaw_error *error);

/* Resumes or reboots the sandbox whose lock `entry` has, and takes that entry on success. */
int32_t launch_named(struct launch *launch, struct entry *entry, thaw_sandbox **sandbox,
                     thaw_error *error);

#endif
