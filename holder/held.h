/* The one sandbox of a holder, which any number of its threads use. */
#ifndef HOLDER_HELD_H
#define HOLDER_HELD_H

#include "lib/sandbox/sandbox.h"

#define WAKE_TIMEOUT_MS 60000

/* One client's connection. */
struct session {
    struct held *held;
    int socket;
    atomic_uint references;
    atomic_bool has_joined;
    atomic_bool has_paused; /* the sandbox, which is resumed if the client goes away */
    atomic_bool has_ended;
    struct session *next;
};

struct held {
    thaw_sandbox *sandbox;
    int64_t started_ns;
    uint64_t save_interval_ms;
    thaw_audit_options log; /* for forks; its path is NULL if there is none */
    int starter;            /* a pidfd if the sandbox stops with that process, and else -1 */
    int changed;            /* an eventfd: the monitor, the network or the state is another now */

    /* Read to use the sandbox, and written to end or replace its monitor. Guards the next two. */
    pthread_rwlock_t in_use;
    bool is_asleep;
    bool has_lost_state; /* its monitor died, so it wakes as it was last saved */

    pthread_mutex_t files; /* held for a save, and while the stored files are lent */
    atomic_uint listeners; /* of raw vsock, which keep it awake */
    _Atomic int64_t used_ns;
    _Atomic int64_t saved_ns;
    _Atomic uint64_t saved_cpu_us;

    pthread_mutex_t lists; /* held briefly; guards the rest */
    struct session *sessions;
    char *news; /* for the next client */
};

/* ---- held.c ---- */

/* Wakes it if need be. After a success, it stays awake until held_release. */
int32_t held_acquire(struct held *held, deadline_t deadline, thaw_error *error);

/* The same, but leaves it as it is. */
void held_acquire_as_it_is(struct held *held);
void held_release(struct held *held);

/* Notices a monitor that has died. The sandbox then sleeps, and its clients are told why. */
void held_notice_death(struct held *held);

/* The saves need the sandbox to be acquired. One that is asleep is saved already. */
int32_t held_save(struct held *held, const char *name, deadline_t deadline, thaw_error *error);
void held_save_if_changed(struct held *held);

/* The two steps of held_save, for a caller who then keeps `files` locked. */
int32_t held_lock_files(struct held *held, deadline_t deadline, thaw_error *error);
int32_t held_save_locked(struct held *held, const char *name, deadline_t deadline,
                         thaw_error *error);

/* Puts it to sleep if it is idle, and says when to look again. */
deadline_t held_sleep_if_idle(struct held *held);

/* Takes note that what is stored is the present state. */
void held_mark_saved(struct held *held);

/*
 * Saves it unless `discards`, gives up its name, and ends all sessions with `reason`. After a
 * success the sandbox stays locked, and the process must end.
 */
int32_t held_stop(struct held *held, bool discards, const char *reason, deadline_t deadline,
                  thaw_error *error);

/* ---- roster.c: the sessions, and what they are told ---- */

/* Takes `socket`. NULL when memory runs out. */
struct session *session_new(struct held *held, int socket);
struct session *session_retain(struct session *session);
void session_release(struct session *session);
void session_end(struct session *session, const thaw_error *reason);

/* Those that have joined, or with `everyone` also those that only make a call. */
void sessions_end(struct held *held, bool everyone, const thaw_error *reason);

/* Keeps a line, in place of any other, until held_take_news. The caller of that frees it. */
__attribute__((format(printf, 2, 3))) void held_keep_news(struct held *held, const char *format,
                                                          ...);
char *held_take_news(struct held *held);

#endif
