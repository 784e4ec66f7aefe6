/* Vectors of LANES floats, in the compiler's portable notation, and their elementary functions. */

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));
typedef uint32_t Bits __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t Integers __attribute__((vector_size(LANES * sizeof(float))));

/* Runs the body for j = 0, LANES, ... below n. `m` entries are left, at most LANES. */
#define EACH_VECTOR(j, m, n, ...)                                  \
    do {                                                           \
        i64 j = 0;                                                 \
        for (; j + LANES <= (n); j += LANES) {                     \
            const i64 m = LANES;                                   \
            __VA_ARGS__                                            \
        }                                                          \
        if (j < (n)) {                                             \
            const i64 m = (n) - j;                                 \
            __VA_ARGS__                                            \
        }                                                          \
    } while (0)

#define EACH_LINE(k, n) for (i64 k = 0; k < (n); k += 16) /* of the cache, in n floats */

INLINE void prefetch(const float *from, i64 n) { EACH_LINE(k, n) __builtin_prefetch(from + k, 0, 2); }

INLINE Vector splat(float x) { return x - (Vector){0}; }

/* The first m floats; the other lanes hold `fill`. */
INLINE Vector load_or(const float *from, i64 m, float fill) {
    Vector x = splat(fill);
#ifdef LOAD_SOME
    if (m < LANES) return LOAD_SOME(x, m, from);
#endif
    memcpy(&x, from, m * sizeof(float));
    return x;
}

INLINE Vector load(const float *from, i64 m) { return load_or(from, m, 0); }

INLINE void store(float *to, i64 m, Vector x) {
#ifdef STORE_SOME
    if (m < LANES) return STORE_SOME(to, m, x);
#endif
    memcpy(to, &x, m * sizeof(float));
}

INLINE void add_to(float *to, i64 m, Vector x) { store(to, m, load(to, m) + x); }

static void add(float *to, const float *from, i64 n) {
    EACH_VECTOR(j, m, n, add_to(to + j, m, load(from + j, m)););
}

static void copy(float *to, const float *from, i64 n) { memcpy(to, from, n * sizeof(float)); }

/* A store that goes past the caches, for what will not be read soon. `to` has to be aligned. */
#ifndef STREAM
#define STREAM(to, x) store(to, LANES, x)
#endif

static void copy_to_memory(float *to, const float *from, i64 n) {
    if ((uintptr_t)to % 64 || n % 16) return copy(to, from, n);
    for (i64 j = 0; j < n; j += LANES) STREAM(to + j, load(from + j, LANES));
}

/* Room for n floats that starts a line of the cache, or NULL. */
static float *new_floats(i64 n) { return aligned_alloc(64, (n / 16 + 1) * 64); }

INLINE float sum_lanes(Vector x) {
    typedef float Quad __attribute__((vector_size(16)));
    Quad quads[LANES / 4];
    memcpy(quads, &x, sizeof x);
    for (int i = 1; i < LANES / 4; i++) quads[0] += quads[i];
    return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

INLINE float dot(const float *a, const float *b, i64 n) {
    Vector sum = {0};
    EACH_VECTOR(j, m, n, sum += load(a + j, m) * load(b + j, m););
    return sum_lanes(sum);
}

/* The nearest bfloat16, in the low bits of each lane. */
INLINE Bits half_of(Vector x) { return ((Bits)x + 0x7fff + ((Bits)x >> 16 & 1)) >> 16; }

/* Both give b if it is NaN. */
#ifndef VECTOR_MAX
INLINE Vector choose(Bits mask, Vector a, Vector b) {
    return (Vector)((mask & (Bits)a) | (~mask & (Bits)b));
}
#define VECTOR_MAX(a, b) choose((Bits)((a) > (b)), a, b)
#define VECTOR_MIN(a, b) choose((Bits)((a) < (b)), a, b)
#endif

INLINE float largest_lane(Vector x) {
#ifdef LARGEST_LANE
    return LARGEST_LANE(x);
#endif
    float largest = x[0];
    for (int i = 1; i < LANES; i++) largest = x[i] > largest ? x[i] : largest;
    return largest;
}

/* A minimax rational function on [-7.9, 7.9], beyond which tanh is within 3e-7 of 1. */
INLINE Vector tanh_of(Vector x) {
    x = VECTOR_MIN(splat(7.9f), x);
    x = VECTOR_MAX(splat(-7.9f), x);
    const Vector z = x * x;
    const Vector p = ((1.548963993e-8f * z + 2.206694568e-5f) * z + 3.581643441e-3f) * z;
    const Vector q = ((8.623721005e-7f * z + 3.427984528e-4f) * z + 2.620233921e-2f) * z;
    return x * ((p + 1.345285882e-1f) * z + 1) / ((q + 4.678618858e-1f) * z + 1);
}

INLINE Vector sigmoid_of(Vector x) { return 0.5f * tanh_of(0.5f * x) + 0.5f; }

/* e^x for x <= 0, as 2^n times a minimax polynomial. Below e^-87.7 it gives 0. */
INLINE Vector exp_of(Vector x) {
    x = VECTOR_MAX(splat(-88.0f), x);
    /* Adding 1.5 * 2^23 rounds to a whole number, which the low bits then hold with its bias. */
    const Vector shifted = x * 1.44269504f + (12582912.0f + 127);
    const Vector n = shifted - (12582912.0f + 127);
    const Vector r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    const Vector p = ((8.290288667e-3f * r + 4.189811853e-2f) * r + 1.666763768e-1f) * r;
    return (Vector)((Bits)shifted << 23) * (((p + 4.999914814e-1f) * r + 9.999997065e-1f) * r + 1);
}
