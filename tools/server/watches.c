/* Watches: as a stream, or as a watcher that a client asks now and then. */
#include "tools/server/request.h"

#define WATCHERS_MAX 64
#define EVENTS_PER_REPLY 10000

static int32_t open_watch(struct request *request, struct watcher **watcher, thaw_error *error)
{
    static const struct field fields[] = {
        {.name = "path", FIELD_TEXT},
        {.name = "recursive", FIELD_SWITCH},
        {.name = "includeEntry", FIELD_SWITCH},
        {.name = "allowNetworkMounts", FIELD_SWITCH}, /* no sandbox has one */
        {0},
    };
    bool is_recursive = json_is_true(json_object_get(request->body, "recursive"));
    thaw_file_options options = file_options(request, is_recursive ? THAW_FILE_RECURSIVE : 0);
    AUTO_FREE char *path = NULL;
    TRY(check_fields(request->body, fields, error));
    TRY(resolve_path(request, text_of(request->body, "path"), &path, error));
    thaw_watch *watch;
    TRY(thaw_watch_start(request->sandbox, path, &options, &watch, error));
    *watcher = allocate(sizeof **watcher);
    (*watcher)->watch = watch;
    if (json_is_true(json_object_get(request->body, "includeEntry")))
        (*watcher)->entry_folder = TAKE_POINTER(path);
    return THAW_OK;
}

static int32_t read_change(const struct request *request, const struct watcher *watcher,
                           json_t **change, thaw_error *error)
{
    static const char *const types[] = {
        [THAW_CHANGE_CREATE] = "EVENT_TYPE_CREATE", [THAW_CHANGE_WRITE] = "EVENT_TYPE_WRITE",
        [THAW_CHANGE_REMOVE] = "EVENT_TYPE_REMOVE", [THAW_CHANGE_RENAME] = "EVENT_TYPE_RENAME",
        [THAW_CHANGE_CHMOD] = "EVENT_TYPE_CHMOD",
    };
    thaw_watch_event event = {.size = sizeof event};
    TRY(thaw_watch_read(watcher->watch, 0, &event, error));
    if (event.change >= COUNT_OF(types))
        return fail(error, THAW_E_LIMIT, "changes came faster than they were read");
    json_t *entry = NULL;
    bool is_gone = event.change == THAW_CHANGE_REMOVE || event.change == THAW_CHANGE_RENAME;
    if (watcher->entry_folder && !is_gone) {
        /* It may have gone since, and then the event comes without it. */
        AUTO_FREE char *path = join_path(watcher->entry_folder, event.name);
        describe_path(request, path, &entry, &(thaw_error){0});
    }
    *change = json_pack("{s:o, s:s?, s:o*}", "name", json_from_text(event.name), "type",
                        types[event.change], "entry", entry);
    return THAW_OK;
}

static void close_watch(struct request *request)
{
    struct watcher *watcher = request->state;
    watcher_drop(&watcher);
}

int32_t start_watch(struct request *request, thaw_error *error)
{
    struct watcher *watcher;
    TRY(open_watch(request, &watcher, error));
    request->state = watcher;
    request->release = close_watch;
    add_frame(&request->output, FRAME_MESSAGE, json_pack("{s:{}}", "start"));
    return THAW_OK;
}

int32_t relay_watch(struct request *request, thaw_error *error)
{
    json_t *change = NULL;
    const struct watcher *watcher = request->state;
    int32_t status = read_change(request, watcher, &change, error);
    if (status == THAW_OK)
        add_frame(&request->output, FRAME_MESSAGE, json_pack("{s:o}", "filesystem", change));
    if (status != THAW_E_TIMEOUT)
        return status;
    status = request_wait(request, thaw_watch_fd(watcher->watch), -1, request_keepalive_ms(request),
                          error);
    if (status != THAW_E_TIMEOUT)
        return status;
    add_frame(&request->output, FRAME_MESSAGE, json_pack("{s:{}}", "keepalive"));
    return check_guest_answers(request, error);
}

int32_t create_watcher(struct request *request, thaw_error *error)
{
    struct machine *machine = request->machine;
    struct watcher *made;
    TRY(open_watch(request, &made, error));
    make_id(made->id);
    request->reply = json_pack("{s:s}", "watcherId", made->id);

    size_t count = 0;
    pthread_mutex_lock(&machine->lock);
    made->next = machine->watchers;
    machine->watchers = made;
    for (; made; made = made->next)
        count++;
    if (count > WATCHERS_MAX)
        watcher_drop(&machine->watchers);
    pthread_mutex_unlock(&machine->lock);
    if (count > WATCHERS_MAX)
        return fail(error, THAW_E_LIMIT, "a sandbox has at most %d watchers", WATCHERS_MAX);
    return THAW_OK;
}

static int32_t gather_changes(struct request *request, const struct watcher *watcher,
                              thaw_error *error)
{
    json_t *events = json_array(), *change = NULL;
    request->reply = json_pack("{s:o}", "events", events);
    int32_t status = THAW_OK;
    while (json_array_size(events) < EVENTS_PER_REPLY &&
           !(status = read_change(request, watcher, &change, error)))
        json_array_append_new(events, change);
    return status == THAW_E_TIMEOUT ? THAW_OK : status;
}

static int32_t use_watcher(struct request *request, bool removes, thaw_error *error)
{
    const char *id = text_of(request->body, "watcherId") ?: "";
    int32_t status = THAW_OK;
    pthread_mutex_lock(&request->machine->lock);
    struct watcher **place = &request->machine->watchers;
    while (*place && strcmp((*place)->id, id) != 0)
        place = &(*place)->next;
    if (!*place)
        status = fail(error, THAW_E_NOT_FOUND, "there is no watcher %s; a pause ends them", id);
    else if (removes)
        watcher_drop(place);
    else
        status = gather_changes(request, *place, error);
    pthread_mutex_unlock(&request->machine->lock);
    return status;
}

int32_t read_watcher(struct request *request, thaw_error *error)
{
    return use_watcher(request, false, error);
}

int32_t remove_watcher(struct request *request, thaw_error *error)
{
    return use_watcher(request, true, error);
}
