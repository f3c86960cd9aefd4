#include "guest-init/setting.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

#define TEXT_SIZE 256

bool setting_write(int directory, const char *name, const char *text)
{
    AUTO_CLOSE int fd = openat(directory, name, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, text, strlen(text)) >= 0;
}

bool setting_write_number(int directory, const char *name, uint64_t number)
{
    char text[TEXT_SIZE];
    snprintf(text, sizeof text, "%" PRIu64, number);
    return setting_write(directory, name, text);
}

uint64_t setting_read_from(int fd, const char *key)
{
    char text[TEXT_SIZE];
    ssize_t length = pread(fd, text, sizeof text - 1, 0);
    text[MAX(length, 0)] = '\0';
    const char *found = strstr(text, key);
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

uint64_t setting_read(int directory, const char *name, const char *key)
{
    AUTO_CLOSE int fd = openat(directory, name, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? 0 : setting_read_from(fd, key);
}
