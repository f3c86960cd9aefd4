#include "base/net_checksum.h"

#include <string.h>

#include "base/util.h"

/* The Internet checksum is the same in either byte order, so this sums native words. */
uint16_t net_checksum(uint64_t sum, const void *data, size_t length)
{
    const uint8_t *bytes = data;
    uint32_t word;
    for (; length >= sizeof word; bytes += sizeof word, length -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        sum += word;
    }
    word = 0;
    memcpy(&word, bytes, length);
    for (sum += word; sum > UINT16_MAX;)
        sum = (sum & UINT16_MAX) + (sum >> 16);
    return (uint16_t)~sum;
}

bool net_checksum_finish(uint8_t *frame, size_t length, size_t start, size_t offset)
{
    if (!range_fits(start + offset, sizeof(uint16_t), length))
        return false;
    uint16_t sum = net_checksum(0, frame + start, length - start);
    memcpy(frame + start + offset, &sum, sizeof sum);
    return true;
}
