/* thaw_copy_out, with the input as the guest's answer. Nothing beside the destination may change.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/support/fake_guest.h"
#include "tests/support/fuzz.h"
#include "tests/support/scratch_tree.h"

static void require(bool condition)
{
    if (!condition)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct fake_guest guest = {FAKE_GUEST(guest), .hang_up = true};
    thaw_file_options options = {.size = sizeof options, .max_bytes = MIB};
    char folder[SCRATCH_PATH_SIZE];
    struct stat victim;
    AUTO_CLOSE int start = open(".", O_DIRECTORY | O_CLOEXEC);
    require(scratch_tree_make(folder) && chdir(folder) == 0);
    require(mknod("victim", S_IFREG | 0600, 0) == 0);

    buffer_add(&guest.script, data, size);
    /* The second copy meets whatever the first has planted. */
    thaw_copy_out(HANDLE(guest), "/tree", "out", &options, NULL);
    thaw_copy_out(HANDLE(guest), "/tree/.", "out", &options, NULL);
    buffer_free(&guest.script);

    scratch_tree_remove("out");
    require(stat("victim", &victim) == 0 && victim.st_size == 0);
    require(victim.st_mode == (S_IFREG | 0600));
    require(unlink("victim") == 0 && fchdir(start) == 0 && rmdir(folder) == 0);
    return 0;
}
