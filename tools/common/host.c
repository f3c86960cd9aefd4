#include "tools/common/host.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/common/command.h"

char *proc_text(const char *path, const char *key)
{
    char *line = NULL;
    size_t capacity = 0;
    char *found = NULL;
    FILE *file = fopen(path, "re");
    while (file && !found && getline(&line, &capacity, file) >= 0) {
        if (strncmp(line, key, strlen(key)) != 0)
            continue;
        const char *value = line + strlen(key) + strspn(line + strlen(key), " \t:");
        found = allocated(strndup(value, strcspn(value, "\n")));
    }
    if (file)
        fclose(file);
    free(line);
    return found;
}

double proc_number(const char *path, const char *key)
{
    char *text = proc_text(path, key);
    double number = text ? strtod(text, NULL) : -1;
    free(text);
    return number;
}

const char *scratch_folder(void)
{
    const char *choices[] = {getenv("THAW_SCRATCH_DIR"), getenv("TMPDIR")};
    for (size_t i = 0; i < sizeof choices / sizeof *choices; i++) {
        if (choices[i] && *choices[i])
            return choices[i];
    }
    return "/var/tmp";
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

void remove_tree(const char *folder)
{
    nftw(folder, remove_entry, OPEN_FOLDERS_MAX, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
