#include "snapshot/crc.h"

#include <zlib.h>

#ifdef __x86_64__
#include <sys/platform/x86.h>
#include <wmmintrin.h>

#define LANES 4
#define STRIDE (LANES * sizeof(__m128i))

/* These powers of x modulo the polynomial, with their bits reversed, move a lane by one stride. */
#define X_TO_544 0x154442bd4
#define X_TO_480 0x1c6e41596

#define LOW_HALVES 0x00
#define HIGH_HALVES 0x11

/* Folds whole strides into one that leaves the same remainder, and has zlib finish that. */
__attribute__((target("pclmul"))) static uint32_t crc_of_strides(const uint8_t *data, size_t length)
{
    const __m128i factors = _mm_set_epi64x(X_TO_480, X_TO_544);
    const __m128i *next = (const void *)data, *end = (const void *)(data + length);
    __m128i lanes[LANES];
    for (size_t i = 0; i < LANES; i++)
        lanes[i] = _mm_loadu_si128(next++);
    /* A CRC starts from all ones. They go in here, and so zlib is told to start from zeros. */
    lanes[0] ^= _mm_cvtsi32_si128(-1);
    while (next < end) {
#pragma GCC unroll 4
        for (size_t i = 0; i < LANES; i++)
            lanes[i] = _mm_clmulepi64_si128(lanes[i], factors, LOW_HALVES) ^
                       _mm_clmulepi64_si128(lanes[i], factors, HIGH_HALVES) ^
                       _mm_loadu_si128(next++);
    }
    return (uint32_t)crc32_z(UINT32_MAX, (const Bytef *)lanes, STRIDE);
}
#endif

uint32_t crc_of(const uint8_t *data, size_t length)
{
#ifdef __x86_64__
    size_t tail = length % STRIDE;
    if (length >= STRIDE && CPU_FEATURE_ACTIVE(PCLMULQDQ))
        return (uint32_t)crc32_z(crc_of_strides(data, length - tail), data + length - tail, tail);
#endif
    return (uint32_t)crc32_z(0, data, length);
}
