/* thaw-container: makes a process of a container in the guest, and stays as its parent. */
#include <stdio.h>
#include <sys/socket.h>

#include "guest-init/container/steps.h"
#include "guest-init/mark.h"

#include <linux/vm_sockets.h>

int main(int argc, char **argv)
{
    /* So it can stand for `true`. */
    if (argc != 2)
        return EXIT_SUCCESS;
    if (!has_guest_mark()) {
        fputs("thaw-container: runs only in a thaw guest\n", stderr);
        return EXIT_FAILURE;
    }
    struct sockaddr_vm host = {.svm_family = AF_VSOCK,
                               .svm_cid = VMADDR_CID_HOST,
                               .svm_port = (unsigned)step_number(argv[1])};
    int control = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (control < 0 || connect(control, (struct sockaddr *)&host, sizeof host) < 0) {
        perror("thaw-container: cannot reach the runtime");
        return EXIT_FAILURE;
    }
    supervise(control, steps_take);
}
