#include "tools/common/text.h"
#include "tools/runtime/plan.h"

static const char fixed_features[] =
    "{\"ociVersionMin\": \"1.0.0\", \"ociVersionMax\": \"" OCI_VERSION "\","
    " \"hooks\": [\"prestart\", \"createRuntime\", \"poststart\", \"poststop\"],"
    " \"linux\": {"
    "  \"namespaces\": [\"cgroup\", \"ipc\", \"mount\", \"network\", \"pid\", \"uts\"],"
    "  \"cgroup\": {\"v1\": false, \"v2\": true, \"rdma\": false},"
    "  \"seccomp\": {\"enabled\": true},"
    "  \"apparmor\": {\"enabled\": false},"
    "  \"selinux\": {\"enabled\": false},"
    "  \"intelRdt\": {\"enabled\": false},"
    "  \"mountExtensions\": {\"idmap\": {\"enabled\": false}}}}";

static void add_names(json_t *parent, const char *key, const struct named *table)
{
    if (!json_object_get(parent, key))
        json_object_set_new(parent, key, json_array());
    for (; table->name; table++)
        json_array_append_new(json_object_get(parent, key), json_string(table->name));
}

static int32_t run(struct invocation *cli, thaw_error *error)
{
    (void)cli, (void)error;
    json_t *features = allocated(json_loads(fixed_features, 0, NULL));
    add_names(features, "mountOptions", flags_to_set);
    add_names(features, "mountOptions", flags_to_clear);
    add_names(json_object_get(features, "linux"), "capabilities", capabilities);
    print_json(features);
    return THAW_OK;
}

const struct command features_verb = {
    .name = "features",
    .usage = "",
    .summary = "print what the runtime supports as JSON",
    .min_operands = 0,
    .max_operands = 0,
    .run = run,
};
