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
#define LARGEST_LANE _mm512_reduce_max_ps
#define LOAD_SOME(fill, m, from) _mm512_mask_loadu_ps(fill, (1 << m) - 1, from)
#define STORE_SOME(to, m, x) _mm512_mask_storeu_ps(to, (1 << m) - 1, x)
#define STREAM _mm512_stream_ps
#ifdef HAS_AVX512_DOTS
/* In assembly, so that the compiler puts these extensions, which some CPUs lack, nowhere else. */
#define DOT_HALVES(sum, a, b) __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#define DOT_BYTES(sum, a, b) __asm__("vpdpbusd %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b))
#endif
#include "kernels.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
