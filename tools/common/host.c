#include "tools/common/host.h"

const char *scratch_folder(void)
{
    const char *choices[] = {getenv("THAW_SCRATCH_DIR"), getenv("TMPDIR")};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        if (choices[i] && *choices[i])
            return choices[i];
    }
    return "/var/tmp";
}

bool is_set_to(const char *variable, const char *value)
{
    const char *found = getenv(variable);
    return strcmp(found ? found : "", value) == 0;
}

int32_t choose_lab(bool *wanted, thaw_error *error)
{
    bool never = is_set_to("THAW_LAB", "never"), always = is_set_to("THAW_LAB", "always");
    if (!never && !always && !is_set_to("THAW_LAB", ""))
        return fail_invalid(error, "THAW_LAB is '%s', but must be never, always or unset",
                            getenv("THAW_LAB"));
    *wanted = !never && !is_set_to("THAW_IN_LAB", "1");
    if (*wanted && !always) {
        thaw_host_info host = {.size = sizeof host};
        TRY(thaw_host_probe(&host, error));
        /* Hardware that this user may not open is for them to mend, and the library says how. */
        *wanted = host.kvm != THAW_KVM_HARDWARE;
    }
    return THAW_OK;
}
