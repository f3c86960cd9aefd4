/* Reads a configuration that has been checked. */
#include "tools/common/json_text.h"
#include "tools/runtime/config.h"

json_t *value_at(const json_t *parent, const char *path)
{
    size_t length = strcspn(path, ".");
    json_t *value = length ? json_object_getn(parent, path, length) : (json_t *)parent;
    if (path[length])
        return value_at(value, path + length + 1);
    return json_is_null(value) ? NULL : value;
}

const char *text_at(const json_t *parent, const char *path)
{
    return json_string_value(value_at(parent, path));
}

uint64_t unsigned_at(const json_t *parent, const char *path)
{
    const json_t *value = value_at(parent, path);
    return is_big_number(value) ? strtoull(big_number_digits(value), NULL, DECIMAL)
                                : (uint64_t)json_integer_value(value);
}

int64_t signed_at(const json_t *parent, const char *path)
{
    return json_integer_value(value_at(parent, path));
}

bool is_true_at(const json_t *parent, const char *path)
{
    return json_is_true(value_at(parent, path));
}

const char *annotation(const json_t *config, const char *key)
{
    return json_string_value(json_object_get(value_at(config, "annotations"), key));
}

bool is_pod_sandbox(const json_t *config)
{
    return strcmp(annotation(config, "io.kubernetes.cri.container-type") ?: "", "sandbox") == 0;
}

bool is_in_pod(const json_t *config)
{
    return annotation(config, POD_ID_ANNOTATION) ||
           annotation(config, "io.kubernetes.cri-o.SandboxID");
}

const struct named *find_named(const struct named *table, const char *name)
{
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table->name ? table : NULL;
}
