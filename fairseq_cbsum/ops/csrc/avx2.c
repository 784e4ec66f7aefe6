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
#include "kernels.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
