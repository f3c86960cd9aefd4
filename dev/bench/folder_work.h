/* What is done in a project's folder, wherever that lies. The peers' helper links this too. */
#ifndef DEV_BENCH_FOLDER_WORK_H
#define DEV_BENCH_FOLDER_WORK_H

#include "thaw.h"

#define PROJECT_IN_GUEST "/src"
/* The one file in it that Git does not track. */
#define UNTRACKED_FILE "untracked"
/* In the run's folder. */
#define VIRTIOFSD_SOCKET "virtiofsd.socket"

enum folder_figure {
    FIRST_STATUS_MS,
    SECOND_STATUS_MS,
    WRITE_MS,
    READ_MS,
    FOLDER_FIGURES
};

/* Fails unless the script prints `answer`. `ms` may be NULL. */
int32_t time_script(thaw_sandbox *sandbox, const char *script, const char *answer, double *ms,
                    thaw_error *error);

int32_t time_folder_work(thaw_sandbox *sandbox, uint64_t bytes, double figures[FOLDER_FIGURES],
                         thaw_error *error);

#endif
