/* Plays a guest's kernel and relay against the server of a shared folder, with any message. */
#pragma once

#include <pthread.h>

#include "base/buffer.h"
#include "base/files.h"
#include "lib/share/server.h"
#include "share/server.h"
#include "tests/support/scratch_tree.h"

#define GUEST_OWNER 1234

enum server_kind {
    BARE,   /* on a thread of the test, so that nothing but its own checks holds it back */
    JAILED, /* the real program */
    SERVER_KINDS
};

struct share_client {
    enum server_kind kind;
    int stream;
    struct share_server *jailed;
    struct server bare;
    int bare_stream;
    pthread_t thread;

    int64_t overlay_since_ns;
    struct buffer table;   /* the pages of the last checkpoint, as messages for the next server */
    struct buffer notices; /* all others, as they came */
    struct buffer answer;  /* the body of the last reply */
};

/* Starts a server and hands it `table`. False if it hangs up at that. */
bool client_start(struct share_client *client, const char *path, bool is_writable);
void client_stop(struct share_client *client);

/* A part of a request. */
struct part {
    const void *data;
    size_t length;
};

#define FIXED(type, ...)                                                                           \
    {                                                                                              \
        &(struct fuse_##type##_in){__VA_ARGS__}, sizeof(struct fuse_##type##_in)                   \
    }
#define TEXT(text)                                                                                 \
    {                                                                                              \
        text, strlen(text) + 1                                                                     \
    }
#define PARTS(...) ((const struct part[]){__VA_ARGS__, {0}})

void add_message(struct buffer *messages, uint32_t opcode, uint64_t node, const struct part *parts);

/* Returns the errno value of the reply, or HUNG_UP. `parts` may be NULL. */
#define HUNG_UP (-1)
int client_ask(struct share_client *client, uint32_t opcode, uint64_t node,
               const struct part *parts);

/* Returns once the server has reported all that the host has changed, and has sent its table. */
void client_checkpoint(struct share_client *client);

/* The node of a name, or 0 if there is none. */
uint64_t client_look_up(struct share_client *client, uint64_t parent, const char *name);

/* The start of a file as text, or the name of the error. */
const char *client_read(struct share_client *client, uint64_t node);
int client_write(struct share_client *client, uint64_t node, const char *text);

/* Whether a notice has made the guest drop a node's data, or with a `name` an entry in it. */
bool client_was_told(const struct share_client *client, uint64_t node, const char *name);
