/* The kernels for AVX-512. */

#include "calls.h"

#ifdef __x86_64__
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx2,fma")
#endif

#define LANES 16
#define KERNELS avx512_kernels
#define VECTOR_MAX _mm512_max_ps
#define VECTOR_MIN _mm512_min_ps
#include "kernels.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
