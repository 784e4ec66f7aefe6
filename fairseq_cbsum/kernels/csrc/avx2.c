/* The kernels for AVX2. */

#include "calls.h"

#ifdef __x86_64__
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#define LANES 8
#define KERNELS avx2_kernels
#define VECTOR_MAX _mm256_max_ps
#define VECTOR_MIN _mm256_min_ps
#define STREAM _mm256_stream_ps
/* A sum of two products has only 16 bits, so the unsigned bytes have to stay below 128. */
#define BYTE_ZERO 64
#define PAIRS(a, b) _mm256_madd_epi16(_mm256_set1_epi16(1), _mm256_maddubs_epi16((__m256i)b, (__m256i)a))
#define DOT_BYTES(sum, a, b) sum = (Vector)_mm256_add_epi32((__m256i)sum, PAIRS(a, b))
#include "kernels.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
