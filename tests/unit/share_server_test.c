/* The server of a shared folder follows the host's changes, and hands its nodes to the next. */
#include "share/server.h"
#include "tests/support/share_folder.h"

/* As at a snapshot. */
static void stop_with_table(void)
{
    client_checkpoint(&client);
    client_stop(&client);
}

static void replace(const char *name, const char *text)
{
    put("shared/saving", text);
    ck_assert_int_eq(rename(at("shared/saving"), at(name)), 0);
}

START_TEST(the_guest_is_told_of_each_change_on_the_host)
{
    serve(_i, "shared", false);
    uint64_t file = look_up(ROOT, "file"), folder = look_up(ROOT, "folder");
    uint64_t inner = look_up(folder, "inner");
    ck_assert_uint_eq(look_up(folder, "new"), 0);
    client_checkpoint(&client);
    ck_assert_uint_eq(client.notices.length, 0);

    put("shared/folder/inner", "edited");
    put("shared/folder/new", "");
    ck_assert_int_eq(unlink(at("shared/file")), 0);
    client_checkpoint(&client);
    ck_assert(client_was_told(&client, inner, NULL));
    ck_assert(client_was_told(&client, folder, NULL));
    ck_assert(client_was_told(&client, folder, "new"));
    ck_assert(client_was_told(&client, ROOT, "file"));
    ck_assert_str_eq(client_read(&client, inner), "edited");
    ck_assert_str_eq(client_read(&client, file), "ESTALE");
}
END_TEST

START_TEST(the_guests_own_changes_leave_its_cache_alone)
{
    serve(_i, "shared", true);
    ck_assert_int_eq(ask(FUSE_CREATE, ROOT, PARTS(FIXED(create, .mode = PLAIN_MODE), TEXT("new"))),
                     0);
    uint64_t made = look_up(ROOT, "new");
    ck_assert_int_eq(client_write(&client, made, "written"), 0);
    ck_assert_int_eq(ask(FUSE_RENAME, ROOT, PARTS(FIXED(rename, ROOT), TEXT("new"), TEXT("file"))),
                     0);
    client_checkpoint(&client);
    ck_assert_uint_eq(client.notices.length, 0);
    ck_assert_str_eq(content_of("shared/file"), "written");
    ck_assert_uint_eq(look_up(ROOT, "file"), made);
}
END_TEST

START_TEST(a_new_server_knows_the_nodes_and_drops_only_what_has_changed)
{
    serve(_i, "shared", false);
    uint64_t file = look_up(ROOT, "file"), folder = look_up(ROOT, "folder");
    uint64_t inner = look_up(folder, "inner");
    stop_with_table();
    put("shared/file", "edited meanwhile");
    serve(_i, "shared", false);
    ck_assert(client_was_told(&client, file, NULL));
    ck_assert(!client_was_told(&client, inner, NULL));
    ck_assert(!client_was_told(&client, folder, NULL));
    ck_assert_str_eq(client_read(&client, file), "edited meanwhile");
    ck_assert_str_eq(client_read(&client, inner), "inner");
}
END_TEST

START_TEST(a_file_that_was_replaced_is_stale_and_never_another)
{
    serve(_i, "shared", true);
    uint64_t file = look_up(ROOT, "file");
    stop_with_table();
    replace("shared/file", "another");
    serve(_i, "shared", true);
    ck_assert(client_was_told(&client, ROOT, "file"));
    ck_assert_int_eq(client_write(&client, file, "lost"), ESTALE);
    ck_assert_str_eq(client_read(&client, file), "ESTALE");
    ck_assert_str_eq(client_read(&client, look_up(ROOT, "file")), "another");
}
END_TEST

START_TEST(a_table_grants_nothing_in_another_share)
{
    serve(_i, "outside", false);
    uint64_t secret = look_up(ROOT, "inner");
    stop_with_table();
    serve(_i, "shared/folder", false);
    ck_assert_str_eq(client_read(&client, secret), "ESTALE");
}
END_TEST

START_TEST(a_file_that_the_guest_removed_lasts_as_long_as_its_server)
{
    serve(_i, "shared", true);
    uint64_t file = look_up(ROOT, "file");
    ck_assert_int_eq(ask(FUSE_UNLINK, ROOT, PARTS(TEXT("file"))), 0);
    ck_assert_int_eq(client_write(&client, file, "still open"), 0);
    ck_assert_str_eq(client_read(&client, file), "still open");
    stop_with_table();
    serve(_i, "shared", true);
    ck_assert_str_eq(client_read(&client, file), "ESTALE");
}
END_TEST

START_TEST(what_the_host_moves_stays_usable)
{
    serve(_i, "shared", false);
    uint64_t inner = look_up(look_up(ROOT, "folder"), "inner");
    ck_assert_int_eq(rename(at("shared/folder"), at("shared/renamed")), 0);
    client_checkpoint(&client);
    ck_assert(client_was_told(&client, ROOT, "folder"));
    ck_assert_str_eq(client_read(&client, inner), "inner");
}
END_TEST

START_TEST(an_overlays_node_follows_its_name)
{
    client.overlay_since_ns = 1;
    serve(_i, "shared", false);
    uint64_t file = look_up(ROOT, "file");
    replace("shared/file", "saved by an editor");
    client_checkpoint(&client);
    ck_assert(client_was_told(&client, file, NULL));
    ck_assert_str_eq(client_read(&client, file), "saved by an editor");
}
END_TEST

START_TEST(an_append_overwrites_nothing_of_the_hosts)
{
    serve(_i, "shared", true);
    uint64_t file = look_up(ROOT, "file");
    put("shared/file", "shared, host");
    struct fuse_write_in append = {.offset = strlen("shared"), .size = 1, .flags = O_APPEND};
    ck_assert_int_eq(ask(FUSE_WRITE, file, PARTS({&append, sizeof append}, {"!", 1})), 0);
    ck_assert_str_eq(content_of("shared/file"), "shared, host!");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("the server of a share");
    TCase *tests = tcase_create("changes");
    tcase_add_checked_fixture(tests, make_folders, remove_folders);
    ADD_FOR_EACH_SERVER(tests, the_guest_is_told_of_each_change_on_the_host);
    ADD_FOR_EACH_SERVER(tests, the_guests_own_changes_leave_its_cache_alone);
    ADD_FOR_EACH_SERVER(tests, a_new_server_knows_the_nodes_and_drops_only_what_has_changed);
    ADD_FOR_EACH_SERVER(tests, a_file_that_was_replaced_is_stale_and_never_another);
    ADD_FOR_EACH_SERVER(tests, a_table_grants_nothing_in_another_share);
    ADD_FOR_EACH_SERVER(tests, a_file_that_the_guest_removed_lasts_as_long_as_its_server);
    ADD_FOR_EACH_SERVER(tests, what_the_host_moves_stays_usable);
    ADD_FOR_EACH_SERVER(tests, an_overlays_node_follows_its_name);
    ADD_FOR_EACH_SERVER(tests, an_append_overwrites_nothing_of_the_hosts);
    suite_add_tcase(suite, tests);
    return suite;
}
