/* The library's side of shared folders, against a guest that is old or hostile. */
#include "base/string_list.h"
#include "lib/share/attach.h"
#include "tests/support/fake_guest.h"
#include "tests/support/share_folder.h"

#define GUEST_PATH "/src"
#define PLANTED "planted"

static struct fake_guest guest = {FAKE_GUEST(guest)};
static struct buffer *const script = &guest.script;

/* By the linker's --wrap, since the guest here is in no sandbox. */
int32_t __wrap_thaw_mount_list(thaw_sandbox *sandbox, thaw_mount_fn visit, void *context,
                               thaw_error *error);

int32_t __wrap_thaw_mount_list(thaw_sandbox *sandbox, thaw_mount_fn visit, void *context,
                               thaw_error *error)
{
    (void)sandbox, (void)error;
    visit(context, &(thaw_mount){sizeof(thaw_mount), THAW_MOUNT_OVERLAY, at("shared"), GUEST_PATH});
    return THAW_OK;
}

static void tear_down(void)
{
    AUTO_STRINGS char **outside = list_directory(AT_FDCWD, at("outside"));
    ck_assert_uint_eq(strings_count(CONST_STRINGS(outside)), 1);
    ck_assert_str_eq(content_of("outside/inner"), "secret");
    scratch_tree_remove(scratch);
}

static void list(const char *path, uint32_t mode, const char *target)
{
    guest_begin(script, GUEST_ENTRY);
    guest_put_text(script, TAG_PATH, path);
    guest_put_number(script, TAG_MODE, mode);
    guest_put_number(script, TAG_STAMP, 2);
    guest_put_text(script, TAG_TARGET, target);
}

/* The guest claims that the host has changed nothing, and gives the content of so many files. */
static void end_listing(int files)
{
    guest_begin(script, GUEST_OK);
    guest_put_number(script, TAG_TIME_NS, INT64_MAX);
    while (files-- > 0) {
        guest_begin(script, GUEST_DATA);
        guest_put_plain(script, PLANTED, strlen(PLANTED));
        guest_begin(script, GUEST_END_OF_DATA);
    }
    guest_begin(script, GUEST_OK);
}

static void assert_applies(const char *expected)
{
    AUTO_FREE char *summary = NULL;
    REQUIRE_OK(thaw_mount_apply(HANDLE(guest), NULL, THAW_FOREVER, &summary, error));
    ck_assert_str_eq(summary, expected);
}

static void assert_is_nonsense(void)
{
    char *summary;
    REQUIRE_FAILURE(thaw_mount_apply(HANDLE(guest), NULL, THAW_FOREVER, &summary, error),
                    THAW_E_PROTOCOL, "");
}

static const char *const bad_paths[] = {"../outside/inner", "..", "./file", "", "folder/", NULL};

START_TEST(apply_refuses_a_path_that_is_not_plain)
{
    list(bad_paths[_i] ?: at("outside/inner"), S_IFREG, NULL);
    end_listing(1);
    assert_is_nonsense();
}
END_TEST

START_TEST(apply_writes_nothing_through_the_guests_link)
{
    list("link", S_IFLNK, "../outside");
    list("link/inner", S_IFREG, NULL);
    end_listing(1);
    assert_is_nonsense();
    ck_assert_uint_eq(status_of("shared/link").st_mode, 0);
}
END_TEST

START_TEST(apply_replaces_the_hosts_links_and_follows_none)
{
    ck_assert_int_eq(symlink("../outside", at("shared/out")), 0);
    ck_assert_int_eq(symlink("../outside/inner", at("shared/leak")), 0);
    list("leak", S_IFREG, NULL);
    list("out", S_IFDIR, NULL);
    list("out/inner", S_IFREG, NULL);
    end_listing(2);
    assert_applies("M leak\nD out\nA out/inner\n");
    ck_assert_str_eq(content_of("shared/out/inner"), PLANTED);
}
END_TEST

START_TEST(apply_plants_no_hook_and_no_setuid_program)
{
    ck_assert_int_eq(mkdir(at("shared/.git"), S_IRWXU), 0);
    list(".git", S_IFDIR, NULL);
    list(".git/config", S_IFREG, NULL);
    list("folder", S_IFDIR, NULL);
    list("folder/.GIT", S_IFREG, NULL);
    list("program", S_IFREG | S_ISUID | S_IRWXU, NULL);
    end_listing(1);
    assert_applies("A program\n");
    ck_assert_str_eq(content_of("shared/.git/config"), "(missing)");
    ck_assert_uint_eq(status_of("shared/program").st_mode & (S_ISUID | S_IXUSR), S_IXUSR);
}
END_TEST

START_TEST(a_name_cannot_forge_a_line_of_the_summary)
{
    list("a\nD b\033", S_IFREG, NULL);
    end_listing(1);
    assert_applies("A \"a\\012D b\\033\"\n");
}
END_TEST

/* As the first release's guest-init answers any request that it does not know. */
START_TEST(an_old_guest_init_is_named_with_its_remedy)
{
    thaw_store store = {.support = getenv("THAW_SUPPORT_DIR")};
    struct share share = {THAW_MOUNT_READ_ONLY, (char *)at("shared"), GUEST_PATH, NULL};
    guest_begin(script, GUEST_ERROR);
    guest_put_number(script, TAG_ERRNO, ENOSYS);
    guest_put_text(script, TAG_MESSAGE, "too old to know request 87");
    REQUIRE_FAILURE(
        share_attach(&(struct shares_owner){&guest.base, &store, 0}, &share, DEADLINE_NEVER, error),
        THAW_E_UNSUPPORTED,
        "cannot mount /src: this sandbox's guest-init is too old for shared folders; 'thaw "
        "reboot'");
    ck_assert_ptr_null(share.server);
}
END_TEST

/* Another share could have let a guest put it there. */
START_TEST(a_kept_path_is_not_opened_through_a_later_link)
{
    int root;
    bool is_file;
    ck_assert_int_eq(symlink("../outside", at("shared/link")), 0);
    REQUIRE_FAILURE(share_open_root(at("shared/link/inner"), false, &root, &is_file, error),
                    THAW_E_INVALID, "symbolic link");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("shared folders in the library");
    TCase *tests = tcase_create("guest");
    tcase_add_checked_fixture(tests, make_folders, tear_down);
    tcase_add_loop_test(tests, apply_refuses_a_path_that_is_not_plain, 0, COUNT_OF(bad_paths));
    tcase_add_test(tests, apply_writes_nothing_through_the_guests_link);
    tcase_add_test(tests, apply_replaces_the_hosts_links_and_follows_none);
    tcase_add_test(tests, apply_plants_no_hook_and_no_setuid_program);
    tcase_add_test(tests, a_name_cannot_forge_a_line_of_the_summary);
    tcase_add_test(tests, an_old_guest_init_is_named_with_its_remedy);
    tcase_add_test(tests, a_kept_path_is_not_opened_through_a_later_link);
    suite_add_tcase(suite, tests);
    return suite;
}
