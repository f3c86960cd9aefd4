#include "tools/runtime/config.h"

#include <fcntl.h>

#include "base/utf8.h"
#include "tools/common/json_text.h"

#define CONFIG_MIB_MAX 4
#define READ_SIZE (64 * KIB)

static int32_t read_whole(const char *path, struct buffer *text, thaw_error *error)
{
    /* A FIFO with no writer must not hold the engine up. */
    AUTO_CLOSE int fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                               : open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fcntl(fd, F_SETFL, 0) < 0)
        return fail_errno(error, "cannot read it");
    for (ssize_t count; (count = read(fd, buffer_reserve(text, READ_SIZE), READ_SIZE)) != 0;) {
        if (count < 0)
            return fail_errno(error, "cannot read it");
        text->length += (size_t)count;
        if (text->length > CONFIG_MIB_MAX * MIB)
            return fail(error, THAW_E_LIMIT, "it is larger than %d MiB", CONFIG_MIB_MAX);
    }
    return THAW_OK;
}

/* Takes `value`, and puts it at `path` of a new object. */
static json_t *nest(const char *path, json_t *value)
{
    size_t length = strcspn(path, ".");
    if (length == 0)
        return value;
    return allocated(
        json_pack("{s%:o}", path, length, nest(path + length + (path[length] != '\0'), value)));
}

static int32_t load(const char *path, const char *part, json_t **config, thaw_error *error)
{
    AUTO_BUFFER struct buffer text = {0};
    json_error_t problem;
    TRY(read_whole(path, &text, error));
    buffer_consume(&text, utf8_bom_length(buffer_text(&text), text.length));
    json_auto_t *value = json_text_load(buffer_text(&text), text.length, &problem);
    if (!value)
        return fail_invalid(error, "it is not JSON: %s in line %d", problem.text, problem.line);
    if (!json_is_object(value))
        return fail_invalid(error, "it must hold a JSON object");
    value = nest(part, value);
    TRY(schema_check(value, part, error));
    *config = json_incref(value);
    return THAW_OK;
}

int32_t config_load(const char *path, const char *part, json_t **config, thaw_error *error)
{
    return error_prefix(error, load(path, part, config, error), "%s", path);
}
