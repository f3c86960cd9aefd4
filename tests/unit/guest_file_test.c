/* The library's file calls against guest-init's real server, which shares the test's folder. */
#include <sys/stat.h>

#include "guest-init/accounts.h"
#include "tests/support/local_guest.h"
#include "wire/guest_tree.h"

#define WITH(...) (&(thaw_file_options){.size = sizeof(thaw_file_options), __VA_ARGS__})
#define TREE_LISTING "find . -printf '%p %y %m %T@ %l %n\\n' | sort; cat */*/f"

static char seen[4 * KIB];

static void write_text(const char *path, const char *text, const thaw_file_options *options)
{
    thaw_file *file;
    uint64_t written;
    OK(thaw_file_create(HANDLE(guest), path, options, &file, &error));
    OK(thaw_file_write(file, text, strlen(text), WATCHDOG_MS, &written, &error));
    OK(thaw_file_finish(file, WATCHDOG_MS, &error));
    thaw_file_close(file);
}

static const char *read_text(const char *path)
{
    thaw_file *file;
    uint64_t length;
    memset(seen, 0, sizeof seen);
    OK(thaw_file_open(HANDLE(guest), path, NULL, &file, &error));
    do
        OK(thaw_file_read(file, seen + strlen(seen), 3, WATCHDOG_MS, &length, &error));
    while (length > 0);
    thaw_file_close(file);
    return seen;
}

static void note(void *context, const thaw_file_info *info)
{
    (void)context;
    size_t used = strlen(seen);
    snprintf(seen + used, sizeof seen - used, "%s %o %d %s;", info->name, info->mode,
             (int)info->length, info->link_target ?: "-");
}

START_TEST(writes_reads_and_describes)
{
    write_text("a/b/f", "hello", WITH(.flags = THAW_FILE_PARENTS, .mode = 0666));
    write_text("a/b/f", " world", WITH(.flags = THAW_FILE_APPEND));
    ck_assert_str_eq(read_text("a/b/f"), "hello world");
    ck_assert(symlink("f", "a/b/e") == 0);
    seen[0] = '\0';
    OK(thaw_file_list(HANDLE(guest), "a/b", NULL, note, NULL, &error));
    OK(thaw_file_stat(HANDLE(guest), "a/b/e", NULL, note, NULL, &error));
    ck_assert_str_eq(seen, "e 120777 1 f;f 100666 11 -;e 120777 1 f;");
    OK(thaw_file_move(HANDLE(guest), "a/b", "c/d", WITH(.flags = THAW_FILE_PARENTS), &error));
    ck_assert_str_eq(read_text("c/d/e"), "hello world");
    EXPECT(THAW_E_EXISTS, thaw_file_remove(HANDLE(guest), "c", NULL, &error));
    OK(thaw_file_remove(HANDLE(guest), "c", WITH(.flags = THAW_FILE_RECURSIVE), &error));
    ck_assert_str_eq(shell("ls"), "a\n");
}
END_TEST

START_TEST(names_the_cause_of_a_failure)
{
    thaw_file *file;
    uint64_t written;
    EXPECT(THAW_E_NOT_FOUND, thaw_file_open(HANDLE(guest), "none", NULL, &file, &error));
    ck_assert_str_eq(error.message, "cannot open none: No such file or directory");
    EXPECT(THAW_E_INVALID, thaw_file_open(HANDLE(guest), ".", NULL, &file, &error));
    EXPECT(THAW_E_EXISTS,
           thaw_file_mkdir(HANDLE(guest), folder, WITH(.flags = THAW_FILE_PARENTS), &error));
    EXPECT(THAW_E_INVALID, thaw_file_mkdir(HANDLE(guest), "d", WITH(.user = "nonesuch"), &error));
    EXPECT(THAW_E_NOT_FOUND, thaw_copy_out(HANDLE(guest), "none", "out", NULL, &error));
    EXPECT(THAW_E_NOT_FOUND, thaw_copy_in(HANDLE(guest), "/etc/passwd", "no/where", NULL, &error));
    OK(thaw_file_create(HANDLE(guest), "/dev/full", NULL, &file, &error));
    while (thaw_file_write(file, seen, sizeof seen, WATCHDOG_MS, &written, &error) == THAW_OK)
        continue;
    EXPECT(THAW_E_NO_SPACE, thaw_file_finish(file, WATCHDOG_MS, &error));
    thaw_file_close(file);
}
END_TEST

START_TEST(a_removal_never_goes_through_a_link)
{
    const thaw_file_options *recursive = WITH(.flags = THAW_FILE_RECURSIVE);
    shell("mkdir -p real/inner; : >real/data; ln -s real one; ln -s real two");
    EXPECT(THAW_E_INVALID, thaw_file_remove(HANDLE(guest), "one/.", recursive, &error));
    EXPECT(THAW_E_INVALID, thaw_file_remove(HANDLE(guest), "real/inner/../", recursive, &error));
    OK(thaw_file_remove(HANDLE(guest), "one//", recursive, &error));
    OK(thaw_file_remove(HANDLE(guest), "two/", NULL, &error));
    ck_assert_str_eq(shell("ls . real"), ".:\nreal\n\nreal:\ndata\ninner\n");
    char trimmed[PATH_MAX];
    ck_assert_ptr_nonnull(tree_path_to_remove("//", trimmed));
}
END_TEST

START_TEST(reads_accounts_as_editors_save_them)
{
    struct account found;
    uint32_t groups[4];
    write_text("passwd", "#old:x:7:7::/:\n\nbad:x:7:no::/:\nann:x:7:8::/home/ann:", NULL);
    write_text("group", "a:x:1:ann\r\nb:x:2:anne\nc:x:3:\nd:x:4:bob,ann", NULL);
    ck_assert(account_find("passwd", NULL, 7, &found) && found.gid == 8);
    ck_assert_str_eq(found.name, "ann");
    ck_assert_str_eq(found.home, "/home/ann");
    ck_assert(account_find("group", "c", 0, &found) && found.id == 3);
    ck_assert(!account_find("group", "e", 0, &found) && !account_find("none", "a", 0, &found));
    ck_assert_uint_eq(account_add_groups("group", "ann", groups, 0, COUNT_OF(groups)), 2);
    ck_assert(groups[0] == 1 && groups[1] == 4);
}
END_TEST

START_TEST(a_fifo_holds_up_nothing_else)
{
    thaw_file *file;
    ck_assert(mkfifo("fifo", 0600) == 0);
    EXPECT(THAW_E_TIMEOUT,
           thaw_file_open(HANDLE(guest), "fifo", WITH(.timeout_ms = 50), &file, &error));
    ck_assert_str_eq(shell("echo alive; : 3<>fifo"), "alive\n");
}
END_TEST

START_TEST(copies_trees_both_ways)
{
    shell("mkdir -p t/a/b t/empty t/locked; cd t; seq 99999 >big; echo x >a/b/f; : >locked/z;"
          "ln a/b/f hard; ln -s /nowhere dangling; ln -s a dir; mkfifo fifo; : >'new\nline';"
          "chmod 751 a/b/f; chmod 555 locked; touch -d 1960-01-01 big");
    AUTO_FREE char *original = strdup(shell("cd t;" TREE_LISTING));
    OK(thaw_copy_in(HANDLE(guest), "t", "in", NULL, &error));
    OK(thaw_copy_out(HANDLE(guest), "in", "out", NULL, &error));
    ck_assert_str_eq(shell("cd out; cmp big ../t/big &&" TREE_LISTING), original);

    OK(thaw_copy_out(HANDLE(guest), "in/a/", "out/empty", NULL, &error));
    OK(thaw_copy_in(HANDLE(guest), "t/a/.", "out/empty", NULL, &error));
    OK(thaw_copy_out(HANDLE(guest), "in/hard", "out/big", NULL, &error));
    ck_assert_str_eq(shell("cd out; cat empty/a/b/f empty/b/f big"), "x\nx\nx\n");
}
END_TEST

START_TEST(a_failed_copy_leaves_what_was_there)
{
    shell("seq 99999 >big; echo old >kept; mkdir d; ln -s d link; chmod 6755 big");
    EXPECT(THAW_E_LIMIT,
           thaw_copy_out(HANDLE(guest), "big", "kept", WITH(.max_bytes = 99999), &error));
    EXPECT(THAW_E_INVALID, thaw_copy_out(HANDLE(guest), "d", "kept", NULL, &error));
    EXPECT(THAW_E_INVALID, thaw_copy_out(HANDLE(guest), "big", "new/", NULL, &error));
    EXPECT(THAW_E_INVALID, thaw_copy_out(HANDLE(guest), "big", "link", NULL, &error));
    ck_assert_str_eq(shell("cat kept; ls -A d; ls -A | grep -v -e .control -e .requests"),
                     "old\nbig\nd\nkept\nlink\n");
    OK(thaw_copy_out(HANDLE(guest), "big", "link/", NULL, &error));
    ck_assert_str_eq(shell("stat -c %a d/big"), "755\n");
}
END_TEST

static void expect_change(thaw_watch *watch, uint32_t change, const char *name)
{
    thaw_watch_event event = {.size = sizeof event};
    OK(thaw_watch_read(watch, WATCHDOG_MS, &event, &error));
    ck_assert_str_eq(event.name, name);
    ck_assert_uint_eq(event.change, change);
}

START_TEST(watches_a_tree)
{
    thaw_watch *watch;
    EXPECT(THAW_E_NOT_FOUND, thaw_watch_start(HANDLE(guest), "w", NULL, &watch, &error));
    shell("mkdir -p w/a outside/deep");
    OK(thaw_watch_start(HANDLE(guest), "w", WITH(.flags = THAW_FILE_RECURSIVE), &watch, &error));
    shell("echo x >w/a/f; chmod 600 w/a/f; mv w/a/f w/g; rm w/g; mv outside w/b");
    expect_change(watch, THAW_CHANGE_CREATE, "a/f");
    expect_change(watch, THAW_CHANGE_WRITE, "a/f");
    expect_change(watch, THAW_CHANGE_CHMOD, "a/f");
    expect_change(watch, THAW_CHANGE_RENAME, "a/f");
    expect_change(watch, THAW_CHANGE_CREATE, "g");
    expect_change(watch, THAW_CHANGE_REMOVE, "g");
    expect_change(watch, THAW_CHANGE_CREATE, "b");
    expect_change(watch, THAW_CHANGE_CREATE, "b/deep");
    shell(": >w/b/deep/h");
    expect_change(watch, THAW_CHANGE_CREATE, "b/deep/h");
    thaw_watch_close(watch);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("guest files");
    TCase *tests = local_guest_case();
    tcase_add_test(tests, writes_reads_and_describes);
    tcase_add_test(tests, names_the_cause_of_a_failure);
    tcase_add_test(tests, a_removal_never_goes_through_a_link);
    tcase_add_test(tests, reads_accounts_as_editors_save_them);
    tcase_add_test(tests, a_fifo_holds_up_nothing_else);
    tcase_add_test(tests, copies_trees_both_ways);
    tcase_add_test(tests, a_failed_copy_leaves_what_was_there);
    tcase_add_test(tests, watches_a_tree);
    suite_add_tcase(suite, tests);
    return suite;
}
