/*
 * share STORE READ_ONLY private|kept USER [REVEALED...] -- QEMU...
 *
 * Becomes QEMU, with a file server as its child on descriptor 9. See struct share_policy.
 */
#include <err.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "dev/lab/share/share.h"

enum {
    QEMU_SOCKET = 9,
};

enum argument {
    STORE = 1,
    READ_ONLY,
    TENANCY,
    USER,
    FIRST_REVEALED
};

static int serve(int socket, const struct share_policy *policy)
{
    /* Others wait for QEMU's descriptors to close. */
    dup2(socket, STDIN_FILENO);
    close_range(STDERR_FILENO + 1, ~0U, 0);
    signal(SIGXFSZ, SIG_IGN);
    umask(0); /* the lab's kernel has applied it */
    nodes_start(policy);
    vhost_serve(STDIN_FILENO);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    int divider = FIRST_REVEALED;
    while (divider < argc && strcmp(argv[divider], "--") != 0)
        divider++;
    if (divider + 1 >= argc)
        errx(EXIT_FAILURE, "only `thaw lab` can start this");
    argv[divider] = NULL;
    struct share_policy policy = {
        .store = argv[STORE],
        .read_only = argv[READ_ONLY],
        .is_kept = strcmp(argv[TENANCY], "kept") == 0,
        .user = strtoul(argv[USER], NULL, 0),
        .revealed = argv + FIRST_REVEALED,
    };
    char **qemu = argv + divider + 1;

    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0)
        err(EXIT_FAILURE, "socketpair");
    pid_t server = fork();
    if (server < 0)
        err(EXIT_FAILURE, "fork");
    if (server == 0) {
        close(sockets[1]);
        return serve(sockets[0], &policy);
    }
    close(sockets[0]);
    dup2(sockets[1], QEMU_SOCKET);
    execvp(qemu[0], qemu);
    err(EXIT_FAILURE, "%s", qemu[0]);
}
