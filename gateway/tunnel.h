/* Asks the upstream proxy for a tunnel with CONNECT, and reads its answer. Nothing here waits. */
#ifndef GATEWAY_TUNNEL_H
#define GATEWAY_TUNNEL_H

#include "base/buffer.h"
#include "gateway/policy.h"

#define TUNNEL_ANSWER_MAX 32768

enum tunnel_result {
    TUNNEL_PENDING,
    TUNNEL_OPEN,    /* all that is left to read is the server's */
    TUNNEL_REFUSED, /* with `status` */
    TUNNEL_FAILED,  /* with `problem` */
};

struct tunnel {
    struct buffer request; /* what is yet to be sent */
    struct buffer answer;
    size_t received;
    unsigned status;
    const char *problem;
};

void tunnel_start(struct tunnel *tunnel, const struct destination *to);
enum tunnel_result tunnel_run(struct tunnel *tunnel, int fd);

/* The poll events that it waits for. */
short tunnel_wants(const struct tunnel *tunnel);
void tunnel_clear(struct tunnel *tunnel);

#endif
