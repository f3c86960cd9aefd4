/* A fixture: a shared folder, and beside it one that the guest must never reach. */
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/io.h"
#include "tests/support/require.h"
#include "tests/support/share_client.h"
#include "tests/support/suite.h"

#define ROOT FUSE_ROOT_ID
#define PLAIN_MODE 0644

static char scratch[SCRATCH_PATH_SIZE];
static struct share_client client;

/* Good until a few more calls. */
static inline const char *at(const char *name)
{
    static path_t paths[4];
    static size_t next;
    return path_format(paths[next++ % COUNT_OF(paths)], "%s/%s", scratch, name);
}

static inline void put(const char *name, const char *text)
{
    AUTO_CLOSE int fd = open(at(name), O_WRONLY | O_CREAT | O_TRUNC, PLAIN_MODE);
    REQUIRE(io_write_at(fd, text, strlen(text), 0));
}

static inline const char *content_of(const char *name)
{
    static char text[KIB];
    return read_text(at(name), text, sizeof text) ? text : "(missing)";
}

static inline struct stat status_of(const char *name)
{
    struct stat status = {0};
    lstat(at(name), &status);
    return status;
}

static inline void make_folders(void)
{
    umask(0);
    REQUIRE(scratch_tree_make(scratch));
    REQUIRE(mkdir(at("shared"), S_IRWXU) == 0 && mkdir(at("shared/folder"), S_IRWXU) == 0);
    REQUIRE(mkdir(at("outside"), S_IRWXU) == 0);
    put("shared/file", "shared");
    put("shared/folder/inner", "inner");
    put("outside/inner", "secret");
}

static inline void remove_folders(void)
{
    client_stop(&client);
    buffer_free(&client.table);
    buffer_free(&client.notices);
    buffer_free(&client.answer);
    scratch_tree_remove(scratch);
}

static inline void serve(int kind, const char *name, bool is_writable)
{
    client.kind = kind;
    REQUIRE(client_start(&client, at(name), is_writable));
}

static inline int ask(uint32_t opcode, uint64_t node, const struct part *parts)
{
    return client_ask(&client, opcode, node, parts);
}

static inline uint64_t look_up(uint64_t parent, const char *name)
{
    return client_look_up(&client, parent, name);
}

/* A node and its one name, in the format that snapshots hold. A NULL name is the root's. */
static inline void forge_node(struct buffer *page, uint64_t id, const struct stat *file,
                              uint32_t parent, const char *name)
{
    const uint64_t lookups = 1, device = 0, birth = 0, stamp = 0;
    const uint64_t numbers[] = {id, lookups, device, file->st_ino, birth, stamp};
    const uint32_t words[] = {file->st_mode, name != NULL};
    buffer_add(page, numbers, sizeof numbers);
    buffer_add(page, words, sizeof words);
    if (!name)
        return;
    const uint32_t link[] = {parent, (uint32_t)strlen(name) + 1};
    buffer_add(page, link, sizeof link);
    buffer_add(page, name, strlen(name) + 1);
}

/* Each test runs with both kinds of server. */
#define ADD_FOR_EACH_SERVER(tests, test) tcase_add_loop_test(tests, test, 0, SERVER_KINDS)
