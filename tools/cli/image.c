#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/image_presets.h"
#include "tools/common/network.h"

#define MAX_CPUS 32

struct image_state {
    thaw_image_options image;
    struct word_list build_args;
    const char *preset;
    bool replaces;
};
#define OWN(member) struct image_state, member

/* As in a Dockerfile: a JSON array of strings is run as it stands, and other text by the shell. */
static int32_t set_command(const struct given_option *given, thaw_error *error)
{
    const char *const **argv = given->target;
    struct word_list words = {0};
    json_auto_t *array = json_loads(given->text, 0, NULL);
    if (*argv)
        return fail_invalid(error, "give it once, and join commands with &&");
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *word = json_string_value(json_array_get(array, i));
        if (!word)
            return fail_invalid(error, "the array may hold only strings");
        word_list_add(&words, allocated(strdup(word)));
    }
    if (words.count == 0 && json_is_array(array))
        return fail_invalid(error, "the command is empty");
    if (words.count == 0) {
        word_list_add(&words, "/bin/sh");
        word_list_add(&words, "-c");
        word_list_add(&words, given->text);
    }
    *argv = words.words;
    return THAW_OK;
}

static const struct flag image_options[] = {
    {"--setup", "CMD", "run this once, as root, and keep the files that it leaves",
     AS_CUSTOM(set_command, OWN(image.setup))},
    {"--preset", "NAME", "set up for data (scipy and more) or dev (Node and a compiler)",
     AS_TEXT(OWN(preset))},
    {"--start", "CMD", "have this running in every sandbox of the image",
     AS_CUSTOM(set_command, OWN(image.start))},
    {"--ready", "CMD", "the start is over once this succeeds",
     AS_CUSTOM(set_command, OWN(image.ready))},
    {"--ready-port", "PORT", "the start is over once this TCP port listens",
     AS_COUNT(OWN(image.ready_port), 1, UINT16_MAX)},
    {"--ready-timeout", "TIME", "how long the start may take (default 1m)",
     AS_DURATION(OWN(image.ready_timeout_ms))},
    {"--warm", "CMD", "run this before each template is taken, so that such work is quick",
     AS_CUSTOM(set_command, OWN(image.warm))},
    {"--replace", NULL, "take the place of the image NAME, once the new one is whole",
     AS_SWITCH(OWN(replaces))},
    {"--max-size", "SIZE", "the most that SOURCE may unpack to (default 32G)",
     AS_SIZE(OWN(image.max_bytes), 1, 512 * GIB)},
    {"--timeout", "TIME", "give up after this long (default no limit)",
     AS_DURATION(OWN(image.timeout_ms))},
    {0},
};

static const struct flag build_options[] = {
    {"--dockerfile", "FILE", "build this, with the folder SOURCE as its context",
     AS_INPUT_FILE(OWN(image.dockerfile))},
    {"--build-arg", "NAME=VALUE", "set an ARG; NAME alone passes your variable on (repeatable)",
     AS_CUSTOM(add_variable, OWN(build_args))},
    {"--target", "STAGE", "the stage to build (default the last)",
     AS_TEXT(OWN(image.build_target))},
    {0},
};

static const struct flag setup_options[] = {
    {"--cpus", "N", "virtual CPUs for the build and the setup (default 1)",
     AS_COUNT(SHARED(machine.cpus), 1, MAX_CPUS)},
    {"-m, --memory", "SIZE", "memory for the build (default 2G) and the setup (default 512M)",
     AS_SIZE(SHARED(machine.memory_bytes), 64 * MIB, 64 * GIB)},
    {"--disk", "SIZE", "the build's disk (default 64G); the setup's, which the image keeps (4G)",
     AS_SIZE(SHARED(machine.disk_bytes), MIB, 1024 * GIB)},
    {0},
};

/* Whether the source is surely "PATH" or "PATH:TAG" of this host, a stored image, or stdin. */
static bool is_at_hand(const char *source)
{
    static const char *const prefixes[] = {"oci", "oci-archive", "docker-archive", "dir", "thaw"};
    char *first = allocated(strndup(source, strcspn(source, ":")));
    /* "nginx:1.27" may be pulled even beside a folder "nginx". */
    bool is_plain_path = source[0] == '.' || source[0] == '/' || !strchr(source, ':');
    bool found = !strpbrk(source, ":/") || (is_plain_path && access(first, F_OK) == 0);
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        found |= strcmp(first, prefixes[i]) == 0;
    free(first);
    return found;
}

static int32_t check_context(const char *path, thaw_error *error)
{
    AUTO_CLOSE int directory = open(path, O_DIRECTORY | O_CLOEXEC);
    return directory < 0 ? fail_errno(error, "cannot use '%s' as the context", path) : THAW_OK;
}

static int32_t check_image(struct invocation *cli, thaw_error *error)
{
    struct image_state *own = cli->own;
    if (!own->replaces)
        TRY(check_name_is_free(cli, cli->operands.words[0], error));
    if (own->preset)
        TRY(apply_image_preset(cli, own->preset, &own->image, error));
    bool needs_guest = own->image.setup || own->image.dockerfile;
    if (!needs_guest)
        TRY(check_network(cli, error));
    if (!needs_guest && (cli->machine.cpus || cli->machine.memory_bytes ||
                         cli->machine.disk_bytes || cli->machine.network || cli->machine.audit))
        return fail_invalid(error, "the machine and its network are only for --setup and "
                                   "--dockerfile; a sandbox gets its own from 'thaw run' or "
                                   "'thaw create'");
    cli->vm = needs_guest ? NEW_SANDBOX : NO_VM;
    if (own->image.dockerfile)
        return check_context(cli->operands.words[1], error);
    cli->lab.network |= !is_at_hand(cli->operands.words[1]);
    return THAW_OK;
}

static int32_t add_image(struct invocation *cli, thaw_error *error)
{
    struct image_state *own = cli->own;
    own->image.flags = own->replaces ? THAW_IMAGE_REPLACE : 0;
    own->image.build_args = own->build_args.words;
    own->image.env = cli->env.words;
    own->image.workdir = cli->workdir;
    own->image.user = cli->user;
    own->image.setup_sandbox = &cli->machine;
    return thaw_image_add(cli->store, cli->operands.words[0], cli->operands.words[1], &own->image,
                          error);
}

const struct command image_add_entry = {
    .name = "image add",
    .usage = "NAME SOURCE [OPTIONS]",
    .summary = "store a container image or a root file system, or build a Dockerfile",
    .help =
        "SOURCE is an OCI layout or archive, a file from 'docker save', a root file system as a\n"
        "tar or a directory, - for an archive on stdin, a registry reference (with skopeo), or\n"
        "a stored image. PATH:TAG picks one of several images.\n\n"
        "With --dockerfile, SOURCE is the folder to build in. Buildah runs in a sandbox, and\n"
        "reaches only what the network options allow. FROM thaw:NAME is a stored image.\n\n"
        "--env, --workdir and --user are laid over the image's ENV, WORKDIR and USER. A CMD is\n"
        "shell text, or a JSON array for an image with no shell. The machine and network\n"
        "options are those of the guests that run the build and --setup.\n\n"
        "Examples:\n"
        "  thaw image add node node:22-slim\n"
        "  thaw image add data python --preset data\n"
        "  thaw image add tests python --warm 'pytest --version'\n"
        "  docker save app | thaw image add app -\n"
        "  thaw image add app --dockerfile Dockerfile . --allow '*'\n"
        "  thaw image add web python --start 'python3 -m http.server 80' --ready-port 80",
    .options = {image_options, build_options, environment_options, user_option, setup_options,
                network_options},
    .min_operands = 2,
    .max_operands = 2,
    .check = check_image,
    OWN_STATE(struct image_state, .image.size = sizeof(thaw_image_options)),
    .run = add_image,
};
