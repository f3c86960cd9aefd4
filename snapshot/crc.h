/* The CRC-32 of zlib, but quicker: at its speed, checksums would be the largest part of a save. */
#ifndef SNAPSHOT_CRC_H
#define SNAPSHOT_CRC_H

#include <stddef.h>
#include <stdint.h>

uint32_t crc_of(const uint8_t *data, size_t length);

#endif
