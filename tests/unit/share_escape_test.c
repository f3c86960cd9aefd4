/* A guest with a hostile kernel reaches nothing outside its share, with or without the jail. */
#include <sys/sysmacros.h>

#include "base/string_list.h"
#include "share/server.h"
#include "tests/support/share_folder.h"

static struct stat secret_before, outside_before;

static void set_up(void)
{
    make_folders();
    secret_before = status_of("outside/inner");
    outside_before = status_of("outside");
}

static void assert_unchanged(const char *name, const struct stat *before)
{
    struct stat now = status_of(name);
    ck_assert_uint_eq(share_stamp_of(&now, now.st_ino), share_stamp_of(before, before->st_ino));
    ck_assert_uint_eq(now.st_mode, before->st_mode);
    ck_assert_uint_eq(now.st_nlink, before->st_nlink);
}

/* Every test ends with this. */
static void check_outside_and_tear_down(void)
{
    AUTO_STRINGS char **beside = list_directory(AT_FDCWD, scratch);
    AUTO_STRINGS char **outside = list_directory(AT_FDCWD, at("outside"));
    ck_assert_uint_eq(strings_count(CONST_STRINGS(beside)), 2);
    ck_assert_uint_eq(strings_count(CONST_STRINGS(outside)), 1);
    ck_assert_str_eq(content_of("outside/inner"), "secret");
    assert_unchanged("outside/inner", &secret_before);
    assert_unchanged("outside", &outside_before);
    remove_folders();
}

/* Each request that makes or removes `name` in `parent` must fail with `expected`. */
static void assert_names_cannot_change(uint64_t parent, const char *name, int expected)
{
    uint64_t file = look_up(ROOT, "file");
    const struct {
        uint32_t opcode;
        uint64_t node;
        const struct part *parts;
    } requests[] = {
        {FUSE_CREATE, parent, PARTS(FIXED(create, .mode = PLAIN_MODE), TEXT(name))},
        {FUSE_MKNOD, parent, PARTS(FIXED(mknod, .mode = S_IFREG), TEXT(name))},
        {FUSE_MKDIR, parent, PARTS(FIXED(mkdir, .mode = S_IRWXU), TEXT(name))},
        {FUSE_SYMLINK, parent, PARTS(TEXT(name), TEXT("target"))},
        {FUSE_LINK, parent, PARTS(FIXED(link, .oldnodeid = file), TEXT(name))},
        {FUSE_UNLINK, parent, PARTS(TEXT(name))},
        {FUSE_RMDIR, parent, PARTS(TEXT(name))},
        {FUSE_RENAME, parent, PARTS(FIXED(rename, .newdir = ROOT), TEXT(name), TEXT("new"))},
        {FUSE_RENAME, ROOT, PARTS(FIXED(rename, .newdir = parent), TEXT("file"), TEXT(name))},
        {FUSE_RENAME2, ROOT, PARTS(FIXED(rename2, .newdir = parent), TEXT("file"), TEXT(name))},
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        int failure = ask(requests[i].opcode, requests[i].node, requests[i].parts);
        ck_assert_msg(failure == expected, "opcode %u with '%s' gave errno %d", requests[i].opcode,
                      name, failure);
    }
}

static void assert_content_cannot_change(uint64_t node, int expected)
{
    ck_assert_int_eq(client_write(&client, node, "overwritten"), expected);
    ck_assert_int_eq(ask(FUSE_SETATTR, node, PARTS(FIXED(setattr, .valid = FATTR_SIZE))), expected);
    ck_assert_int_eq(ask(FUSE_FALLOCATE, node, PARTS(FIXED(fallocate, .length = MIB))), expected);
}

static int set_mode(uint64_t node, uint32_t mode)
{
    return ask(FUSE_SETATTR, node, PARTS(FIXED(setattr, .valid = FATTR_MODE, .mode = mode)));
}

/* As in libkrun, where a modified guest kernel sent them. */
START_TEST(a_name_is_one_plain_component)
{
    const char *const names[] = {
        "..", ".", "", "../outside/inner", "../new", "folder/inner", "folder/../../outside", "/",
    };
    serve(_i, "shared", true);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        ck_assert_int_eq(ask(FUSE_LOOKUP, ROOT, PARTS(TEXT(names[i]))), EINVAL);
        assert_names_cannot_change(ROOT, names[i], EINVAL);
    }
}
END_TEST

/* As in Kata, where a raw SYMLINK request made a link anywhere on the host. */
START_TEST(an_absolute_name_is_refused)
{
    serve(_i, "shared", true);
    assert_names_cannot_change(ROOT, at("outside/planted"), EINVAL);
    assert_names_cannot_change(ROOT, at("outside/inner"), EINVAL);
}
END_TEST

/* As in mvm, where lookups and reads followed a link in the shared tree. */
START_TEST(a_link_to_a_folder_is_never_followed)
{
    ck_assert_int_eq(symlink("../outside", at("shared/link")), 0);
    serve(_i, "shared", true);
    uint64_t link = look_up(ROOT, "link");
    ck_assert_int_eq(ask(FUSE_LOOKUP, link, PARTS(TEXT("inner"))), ENOTDIR);
    ck_assert_int_eq(ask(FUSE_READDIRPLUS, link, PARTS(FIXED(read, .size = KIB))), ENOTDIR);
    assert_names_cannot_change(link, "inner", ENOTDIR);
    ck_assert_int_eq(ask(FUSE_READLINK, link, NULL), 0);
    ck_assert_str_eq(buffer_text(&client.answer), "../outside");
}
END_TEST

START_TEST(a_link_that_the_guest_plants_is_never_followed)
{
    const char *secret = at("outside/inner"), *missing = at("outside/missing");
    serve(_i, "shared", true);
    ck_assert_int_eq(ask(FUSE_SYMLINK, ROOT, PARTS(TEXT("link"), TEXT(secret))), 0);
    ck_assert_int_eq(ask(FUSE_SYMLINK, ROOT, PARTS(TEXT("dangling"), TEXT(missing))), 0);
    uint64_t link = look_up(ROOT, "link");
    ck_assert_str_eq(client_read(&client, link), "EINVAL");
    assert_content_cannot_change(link, EINVAL);
    ck_assert_int_eq(set_mode(link, ACCESSPERMS), EOPNOTSUPP);
    ck_assert_int_eq(ask(FUSE_CREATE, ROOT, PARTS(FIXED(create, 0), TEXT("dangling"))), ESTALE);

    ck_assert_int_eq(ask(FUSE_SETATTR, link, PARTS(FIXED(setattr, .valid = FATTR_MTIME))), 0);
    ck_assert_int_eq(status_of("shared/link").st_mtime, 0);
    ck_assert_int_eq(ask(FUSE_LINK, ROOT, PARTS(FIXED(link, .oldnodeid = link), TEXT("hard"))), 0);
    ck_assert(S_ISLNK(status_of("shared/hard").st_mode));
}
END_TEST

START_TEST(a_known_folder_that_becomes_a_link_is_stale)
{
    serve(_i, "shared", true);
    uint64_t folder = look_up(ROOT, "folder"), inner = look_up(folder, "inner");
    scratch_tree_remove(at("shared/folder"));
    ck_assert_int_eq(symlink("../outside", at("shared/folder")), 0);
    ck_assert_str_eq(client_read(&client, inner), "ESTALE");
    assert_content_cannot_change(inner, ESTALE);
    ck_assert_int_eq(set_mode(inner, ACCESSPERMS), ESTALE);
    assert_names_cannot_change(folder, "inner", ESTALE);
}
END_TEST

START_TEST(a_folder_that_is_moved_out_is_out_of_reach)
{
    serve(_i, "shared", true);
    uint64_t folder = look_up(ROOT, "folder"), inner = look_up(folder, "inner");
    ck_assert_int_eq(rename(at("shared/folder"), at("moved")), 0);
    ck_assert_str_eq(client_read(&client, inner), "ESTALE");
    assert_names_cannot_change(folder, "inner", ESTALE);
    scratch_tree_remove(at("moved"));
}
END_TEST

START_TEST(the_host_keeps_a_share_read_only)
{
    struct stat before = status_of("shared/file");
    serve(_i, "shared", false);
    uint64_t file = look_up(ROOT, "file");
    assert_names_cannot_change(ROOT, "folder", EROFS);
    assert_content_cannot_change(file, EROFS);
    ck_assert_int_eq(set_mode(file, ACCESSPERMS), EROFS);
    ck_assert_str_eq(client_read(&client, file), "shared");
    assert_unchanged("shared/file", &before);
}
END_TEST

START_TEST(no_device_is_made_and_no_fifo_is_opened)
{
    ck_assert_int_eq(mkfifo(at("shared/fifo"), PLAIN_MODE), 0);
    serve(_i, "shared", true);
    for (const mode_t *type = (const mode_t[]){S_IFCHR, S_IFBLK, 0}; *type; type++)
        ck_assert_int_eq(ask(FUSE_MKNOD, ROOT, PARTS(FIXED(mknod, .mode = *type), TEXT("device"))),
                         EPERM);
    ck_assert_int_eq(ask(FUSE_RENAME2, ROOT,
                         PARTS(FIXED(rename2, .newdir = ROOT, .flags = RENAME_WHITEOUT),
                               TEXT("file"), TEXT("new"))),
                     EINVAL);
    uint64_t fifo = look_up(ROOT, "fifo");
    ck_assert_str_eq(client_read(&client, fifo), "EINVAL");
    assert_content_cannot_change(fifo, EINVAL);
}
END_TEST

START_TEST(no_file_gains_a_privilege)
{
    const uint32_t mode = S_IFREG | S_ISUID | S_ISGID | S_IRWXU;
    serve(_i, "shared", true);
    uint64_t file = look_up(ROOT, "file");
    ck_assert_int_eq(set_mode(file, mode), 0);
    ck_assert_int_eq(ask(FUSE_CREATE, ROOT, PARTS(FIXED(create, .mode = mode), TEXT("one"))), 0);
    ck_assert_int_eq(ask(FUSE_MKNOD, ROOT, PARTS(FIXED(mknod, .mode = mode), TEXT("two"))), 0);
    const struct part *to_another =
        PARTS(FIXED(setattr, .valid = FATTR_UID | FATTR_GID, .uid = 1, .gid = 1));
    ck_assert_int_eq(ask(FUSE_SETATTR, file, to_another), 0);
    const char *const names[] = {"shared/file", "shared/one", "shared/two"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        ck_assert_uint_eq(status_of(names[i]).st_mode, S_IFREG | S_IRWXU);
        ck_assert_uint_eq(status_of(names[i]).st_uid, getuid());
        ck_assert_uint_eq(status_of(names[i]).st_gid, getgid());
    }
    const struct part *capability = PARTS(FIXED(setxattr, 0), TEXT("security.capability"));
    ck_assert_int_eq(ask(FUSE_SETXATTR, file, capability), ENOSYS);
    ck_assert_int_eq(ask(FUSE_IOCTL, file, PARTS(FIXED(ioctl, 0))), ENOSYS);
}
END_TEST

/* The kernel does this for a writer without CAP_FSETID, which the jail takes from root. */
START_TEST(a_write_takes_the_setuid_bit_off_the_hosts_program)
{
    ck_assert_int_eq(chmod(at("shared/file"), S_ISUID | S_IRWXU), 0);
    serve(JAILED, "shared", true);
    ck_assert_int_eq(client_write(&client, look_up(ROOT, "file"), "planted"), 0);
    ck_assert_uint_eq(status_of("shared/file").st_mode, S_IFREG | S_IRWXU);
}
END_TEST

START_TEST(a_single_file_shows_nothing_of_its_folder)
{
    struct stat folder = status_of("shared/folder");
    put("shared/folder/beside", "secret");
    serve(_i, "shared/folder/inner", true);
    ck_assert_uint_eq(look_up(ROOT, "beside"), 0);
    ck_assert_int_eq(ask(FUSE_READDIRPLUS, ROOT, PARTS(FIXED(read, .size = KIB))), 0);
    ck_assert_uint_eq(client.answer.length, 0);
    assert_names_cannot_change(ROOT, "beside", EPERM);
    ck_assert_int_eq(set_mode(ROOT, ACCESSPERMS), EPERM);
    ck_assert_uint_eq(status_of("shared/folder").st_mode, folder.st_mode);
    ck_assert_str_eq(client_read(&client, look_up(ROOT, SHARE_FILE_NAME)), "inner");
}
END_TEST

enum {
    FORGED_FOLDER = ROOT + 1,
    FORGED_FILE
};

/* The table of an overlay, whose nodes need not have the right identity. */
static bool start_with_forged_folder(int kind, uint32_t parent, const char *name)
{
    AUTO_BUFFER struct buffer page = {0};
    buffer_add(&page, &(struct share_page){0}, sizeof(struct share_page));
    forge_node(&page, ROOT, &outside_before, 0, NULL);
    forge_node(&page, FORGED_FOLDER, &outside_before, parent, name);
    forge_node(&page, FORGED_FILE, &secret_before, FORGED_FOLDER, "inner");
    buffer_free(&client.table);
    add_message(&client.table, SHARE_PAGE, 0, PARTS({page.data, page.length}));
    client.kind = kind;
    client.overlay_since_ns = 1;
    return client_start(&client, at("shared"), true);
}

START_TEST(a_forged_table_leads_nowhere)
{
    const char *const refused[] = {"..", "../outside", "/", ""};
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        ck_assert(!start_with_forged_folder(_i, ROOT, refused[i]));
        client_stop(&client);
    }
    ck_assert_int_eq(symlink("../outside", at("shared/link")), 0);
    ck_assert(start_with_forged_folder(_i, ROOT, "link"));
    ck_assert_str_eq(client_read(&client, FORGED_FILE), "ESTALE");
    client_stop(&client);

    ck_assert(start_with_forged_folder(_i, FORGED_FOLDER, "loop"));
    ck_assert_str_eq(client_read(&client, FORGED_FILE), "ENAMETOOLONG");
    client_stop(&client);

    /* So the format above is the right one, as snapshots hold it. */
    ck_assert(start_with_forged_folder(_i, ROOT, "folder"));
    ck_assert_str_eq(client_read(&client, FORGED_FILE), "inner");
}
END_TEST

START_TEST(a_malformed_request_is_refused)
{
    static char long_name[NAME_MAX + 2];
    memset(long_name, 'n', NAME_MAX + 1);
    serve(_i, "shared", true);
    uint64_t file = look_up(ROOT, "file");
    ck_assert_int_eq(ask(FUSE_LOOKUP, ROOT, PARTS({"unended", strlen("unended")})), EINVAL);
    ck_assert_int_eq(ask(FUSE_LOOKUP, ROOT, PARTS(TEXT(long_name))), ENAMETOOLONG);
    ck_assert_int_eq(ask(FUSE_SYMLINK, ROOT, PARTS(TEXT("link"), {"x", 1})), EINVAL);
    ck_assert_int_eq(ask(FUSE_READ, file, NULL), EINVAL);
    ck_assert_int_eq(ask(FUSE_READ, file, PARTS(FIXED(read, .size = UINT32_MAX))), EINVAL);
    ck_assert_int_eq(ask(FUSE_WRITE, file, PARTS(FIXED(write, .size = KIB), TEXT("x"))), EINVAL);
    ck_assert_int_eq(ask(FUSE_GETATTR, UINT64_MAX, NULL), ESTALE);

    struct fuse_in_header too_long = {.len = SHARE_MESSAGE_MAX + 1, .opcode = FUSE_WRITE};
    ck_assert(io_send_all(client.stream, &too_long, sizeof too_long, DEADLINE_NEVER));
    ck_assert_int_eq(ask(FUSE_GETATTR, ROOT, NULL), HUNG_UP);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("escapes from a share");
    TCase *tests = tcase_create("hostile guest");
    tcase_add_checked_fixture(tests, set_up, check_outside_and_tear_down);
    ADD_FOR_EACH_SERVER(tests, a_name_is_one_plain_component);
    ADD_FOR_EACH_SERVER(tests, an_absolute_name_is_refused);
    ADD_FOR_EACH_SERVER(tests, a_link_to_a_folder_is_never_followed);
    ADD_FOR_EACH_SERVER(tests, a_link_that_the_guest_plants_is_never_followed);
    ADD_FOR_EACH_SERVER(tests, a_known_folder_that_becomes_a_link_is_stale);
    ADD_FOR_EACH_SERVER(tests, a_folder_that_is_moved_out_is_out_of_reach);
    ADD_FOR_EACH_SERVER(tests, the_host_keeps_a_share_read_only);
    ADD_FOR_EACH_SERVER(tests, no_device_is_made_and_no_fifo_is_opened);
    ADD_FOR_EACH_SERVER(tests, no_file_gains_a_privilege);
    tcase_add_test(tests, a_write_takes_the_setuid_bit_off_the_hosts_program);
    ADD_FOR_EACH_SERVER(tests, a_single_file_shows_nothing_of_its_folder);
    ADD_FOR_EACH_SERVER(tests, a_forged_table_leads_nowhere);
    ADD_FOR_EACH_SERVER(tests, a_malformed_request_is_refused);
    suite_add_tcase(suite, tests);
    return suite;
}
