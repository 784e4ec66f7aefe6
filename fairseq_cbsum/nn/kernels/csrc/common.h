/* What all kernels share: elementary functions that vectorise, and the list of kernels. */
#ifndef CBSUM_COMMON_H
#define CBSUM_COMMON_H

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Python fills each argument struct as an array of 64-bit fields. */
typedef int64_t i64;
_Static_assert(sizeof(void *) == sizeof(i64), "the kernels need a 64-bit platform");

#define INLINE static inline __attribute__((always_inline))
#define LOG_ZERO -1e30f

/* One piece of a kernel's work. Pieces write to separate memory, so a result does not depend on
 * the number of threads. Returns 0, or 1 if memory ran out. */
typedef int (*Task)(const void *arguments, i64 index);

/* A minimax rational function on [-7.9, 7.9], within 4e-7 of tanh, relatively. NaN stays NaN. */
INLINE float fast_tanh(float x) {
    x = x > 7.9f ? 7.9f : x;
    x = x < -7.9f ? -7.9f : x;
    const float z = x * x;
    const float p =
        1 + z * (1.345285882e-1f + z * (3.581643441e-3f + z * (2.206694568e-5f + z * 1.548963993e-8f)));
    const float q =
        1 + z * (4.678618858e-1f + z * (2.620233921e-2f + z * (3.427984528e-4f + z * 8.623721005e-7f)));
    return x * p / q;
}

/* e^x for x <= 0, as 2^n times a minimax polynomial. Below e^-80 it gives e^-80. NaN stays NaN. */
INLINE float fast_exp(float x) {
    x = x < -80.0f ? -80.0f : x;
    /* Adding 1.5 * 2^23 rounds to a whole number, which the low bits then hold. */
    const float shifted = x * 1.44269504f + (12582912.0f + 127);
    const float n = shifted - (12582912.0f + 127);
    const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    uint32_t bits;
    float power;
    memcpy(&bits, &shifted, sizeof bits);
    bits <<= 23;
    memcpy(&power, &bits, sizeof power);
    return power * (1 + r * (9.999997065e-1f + r * (4.999914814e-1f + r * (1.666763768e-1f +
                   r * (4.189811853e-2f + r * 8.290288667e-3f)))));
}

INLINE float largest_of(const float *x, i64 n) {
    float largest = -INFINITY;
#pragma omp simd reduction(max : largest)
    for (i64 i = 0; i < n; i++) largest = x[i] > largest ? x[i] : largest;
    return largest;
}

INLINE float dot(const float *x, const float *y, i64 n) {
    float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(32)
    for (i64 i = 0; i < n; i++) sum += x[i] * y[i];
    return sum;
}

#endif
