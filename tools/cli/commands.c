/* Every command, in the order of the help. Each is defined beside the code that carries it out. */
#include "tools/cli/cli.h"

#define EACH_COMMAND(X)                                                                            \
    X(run)                                                                                         \
    X(create)                                                                                      \
    X(start)                                                                                       \
    X(stop)                                                                                        \
    X(exec)                                                                                        \
    X(shell)                                                                                       \
    X(eval)                                                                                        \
    X(cp)                                                                                          \
    X(ps)                                                                                          \
    X(logs)                                                                                        \
    X(attach)                                                                                      \
    X(kill)                                                                                        \
    X(fs_ls)                                                                                       \
    X(fs_stat)                                                                                     \
    X(fs_read)                                                                                     \
    X(fs_write)                                                                                    \
    X(fs_mkdir)                                                                                    \
    X(fs_mv)                                                                                       \
    X(fs_rm)                                                                                       \
    X(fs_watch)                                                                                    \
    X(mount)                                                                                       \
    X(unmount)                                                                                     \
    X(diff)                                                                                        \
    X(apply)                                                                                       \
    X(vsock)                                                                                       \
    X(usage)                                                                                       \
    X(snapshot)                                                                                    \
    X(fork)                                                                                        \
    X(reset)                                                                                       \
    X(reboot)                                                                                      \
    X(image_add)                                                                                   \
    X(image_ls)                                                                                    \
    X(export)                                                                                      \
    X(import)                                                                                      \
    X(layers)                                                                                      \
    X(send)                                                                                        \
    X(receive)                                                                                     \
    X(can_restore)                                                                                 \
    X(ls)                                                                                          \
    X(inspect)                                                                                     \
    X(df)                                                                                          \
    X(verify)                                                                                      \
    X(label)                                                                                       \
    X(rename)                                                                                      \
    X(rm)                                                                                          \
    X(prune)                                                                                       \
    X(mcp)                                                                                         \
    X(wrap)                                                                                        \
    X(bench)                                                                                       \
    X(audit)                                                                                       \
    X(serve)                                                                                       \
    X(doctor)                                                                                      \
    X(lab)

#define DECLARE(name) extern const struct command name##_entry;
#define LIST(name) &name##_entry,

EACH_COMMAND(DECLARE)

const struct command *const commands[] = {EACH_COMMAND(LIST) NULL};
