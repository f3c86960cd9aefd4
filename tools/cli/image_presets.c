#include "tools/cli/image_presets.h"

/* As in the default image, what `user` installs later must be able to go to the same place. */
#define HAND_TO_USER " && { ! id user >/dev/null 2>&1 || chown -Rh user /usr/local; }"

/*
 * The constraints hold every package that is there at its version, so that none breaks another.
 * plotly's show() needs nbformat, and the styled tables of pandas need jinja2.
 */
#define ADD_DATA_PACKAGES                                                                          \
    "pip freeze --path /usr/local/lib/python3*/dist-packages >/tmp/present && "                    \
    "pip install --no-cache-dir --only-binary :all: --constraint /tmp/present "                    \
    "scipy scikit-learn seaborn plotly nbformat jinja2 && rm /tmp/present" HAND_TO_USER

#define ADD_COMPILERS                                                                              \
    "apt-get update && apt-get install -y --no-install-recommends "                                \
    "nodejs npm build-essential pkg-config python3-dev && apt-get clean" HAND_TO_USER

static const struct preset {
    const char *name;
    const char *setup[4];
    const char *hosts[3];
} presets[] = {
    {"data", {"/bin/sh", "-c", ADD_DATA_PACKAGES}, {"pypi.org", "files.pythonhosted.org"}},
    {"dev", {"/bin/sh", "-c", ADD_COMPILERS}, {"deb.debian.org", "*.ubuntu.com"}},
};

int32_t apply_image_preset(struct invocation *cli, const char *name, thaw_image_options *image,
                           thaw_error *error)
{
    if (image->setup || image->dockerfile)
        return fail_invalid(error, "--preset takes the place of --setup and --dockerfile");
    for (const struct preset *preset = presets; preset < presets + COUNT_OF(presets); preset++) {
        if (strcasecmp(preset->name, name) != 0)
            continue;
        image->setup = preset->setup;
        for (const char *const *host = preset->hosts; *host; host++)
            word_list_add(&cli->network.allowed, *host);
        return THAW_OK;
    }
    return fail_invalid(error, "--preset: '%s' is neither data nor dev", name);
}
