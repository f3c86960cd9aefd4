#include "tools/runtime/keeper.h"

int32_t start_detached(void *(*run)(void *), void *argument, thaw_error *error)
{
    pthread_t thread;
    errno = pthread_create(&thread, NULL, run, argument);
    if (errno)
        return fail_errno(error, "cannot start a thread");
    pthread_detach(thread);
    return THAW_OK;
}
