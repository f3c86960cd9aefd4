#include "lib/host/api.h"

#include <string.h>

#include "base/util.h"

#define STRUCT_SIZE_MAX 4096

static int32_t read_size(const void *callers, uint32_t *size, thaw_error *error)
{
    *size = 0;
    if (callers)
        memcpy(size, callers, sizeof *size);
    if (*size < sizeof *size || *size > STRUCT_SIZE_MAX)
        return fail_invalid(error, "a struct's size field must be set to its sizeof");
    return THAW_OK;
}

int32_t api_read(void *own, size_t own_size, const void *callers, thaw_error *error)
{
    uint32_t size;
    memset(own, 0, own_size);
    if (callers) {
        TRY(read_size(callers, &size, error));
        for (size_t i = own_size; i < size; i++) {
            if (((const uint8_t *)callers)[i] != 0)
                return fail(error, THAW_E_UNSUPPORTED, "an option needs a libthaw newer than %s",
                            THAW_VERSION);
        }
        memcpy(own, callers, MIN(size, own_size));
    }
    size = (uint32_t)own_size;
    memcpy(own, &size, sizeof size);
    return THAW_OK;
}

int32_t api_write(void *callers, const void *own, size_t own_size, thaw_error *error)
{
    uint32_t size;
    TRY(read_size(callers, &size, error));
    memset(callers, 0, size);
    memcpy(callers, own, MIN(size, own_size));
    memcpy(callers, &size, sizeof size);
    return THAW_OK;
}

const char *thaw_version(void)
{
    return THAW_VERSION;
}

void thaw_free(void *memory)
{
    free(memory);
}

int32_t thaw_error_errno(const thaw_error *error)
{
    return error_kept_errno(error);
}

const char *thaw_error_name(int32_t code)
{
    static const char *const names[] = {
        [THAW_OK] = "ok",
        [THAW_E_INVALID] = "invalid",
        [THAW_E_NOT_FOUND] = "not_found",
        [THAW_E_EXISTS] = "exists",
        [THAW_E_PERMISSION] = "permission",
        [THAW_E_NO_SPACE] = "no_space",
        [THAW_E_TIMEOUT] = "timeout",
        [THAW_E_NO_KVM] = "no_kvm",
        [THAW_E_CORRUPT] = "corrupt",
        [THAW_E_INCOMPATIBLE] = "incompatible",
        [THAW_E_UNSUPPORTED] = "unsupported",
        [THAW_E_STOPPED] = "stopped",
        [THAW_E_MONITOR] = "monitor",
        [THAW_E_PROTOCOL] = "protocol",
        [THAW_E_DISCONNECTED] = "disconnected",
        [THAW_E_LIMIT] = "limit",
        [THAW_E_SYSTEM] = "system",
    };
    return code >= 0 && (size_t)code < COUNT_OF(names) ? names[code] : "unknown";
}
