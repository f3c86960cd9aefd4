/* The server's log. Callers put in no header, query, body or message, as any may hold a secret. */
#include <fcntl.h>
#include <sys/stat.h>

#include "tools/server/server.h"

/* Of the default file, which then takes the place of the one before it. */
#define ROTATION_BYTES (64 * MIB)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *own_path; /* NULL if the operator has named the file */
static FILE *file;
static bool has_failed;

static FILE *open_for_appending(const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return fd < 0 ? NULL : fdopen(fd, "a");
}

int32_t log_open(thaw_error *error)
{
    if (!server.log_file)
        server.log_file = own_path = formatted("%s/log.jsonl", server.folder);
    file = strcmp(server.log_file, "-") == 0 ? stdout : open_for_appending(server.log_file);
    return file ? THAW_OK : fail_system(error, "cannot write the log %s", server.log_file);
}

static void rotate(void)
{
    AUTO_FREE char *older = formatted("%s.1", own_path);
    FILE *next = rename(own_path, older) == 0 ? open_for_appending(own_path) : NULL;
    if (next) {
        fclose(file);
        file = next;
    }
}

void log_event(const char *event, json_t *fields)
{
    AUTO_BUFFER struct buffer line = {0};
    json_t *entry = json_pack("{s:o, s:s}", "time", json_time(wall_ms()), "event", event);
    json_object_update_new(entry, fields);
    add_json_line(&line, entry);

    pthread_mutex_lock(&lock);
    bool had_failed = has_failed;
    has_failed = fputs(buffer_text(&line), file) < 0 || fflush(file) != 0;
    if (has_failed && !had_failed)
        server_notice("cannot write the log %s: %m", server.log_file);
    if (own_path && ftello(file) > (off_t)ROTATION_BYTES)
        rotate();
    pthread_mutex_unlock(&lock);
}
