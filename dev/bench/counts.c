#include "dev/bench/counts.h"

#include <glob.h>
#include <libgen.h>
#include <string.h>

#include "base/files.h"
#include "base/util.h"

static double count_exits(pid_t monitor)
{
    /* A VM's folder is named after the thread that made it, which may have ended. */
    glob_t found = {0};
    double exits = -1;
    glob("/sys/kernel/debug/kvm/*/vcpu0/pid", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        path_t path;
        int thread = (int)read_number(found.gl_pathv[i], "");
        if (access(path_format(path, "/proc/%d/task/%d", monitor, thread), F_OK) == 0)
            exits = read_number(path_format(path, "%s/../exits", dirname(found.gl_pathv[i])), "");
    }
    globfree(&found);
    return exits;
}

static double count_faults(pid_t monitor)
{
    /* In proc(5), minflt and majflt are the eighth and the tenth field after the name. */
    enum {
        MINOR_FIELD = 8,
        MAJOR_FIELD = 10
    };
    path_t path;
    AUTO_FREE char *line = read_field(path_format(path, "/proc/%d/stat", monitor), "");
    char *rest = line ? strrchr(line, ')') : NULL;
    double faults = 0;
    for (int field = 0; rest && field <= MAJOR_FIELD; field++) {
        const char *text = strsep(&rest, " ");
        if (field == MINOR_FIELD || field == MAJOR_FIELD)
            faults += strtod(text, NULL);
    }
    return rest ? faults : -1;
}

struct counts counts_of(pid_t monitor)
{
    return (struct counts){count_exits(monitor), count_faults(monitor)};
}
