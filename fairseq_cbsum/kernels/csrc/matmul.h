/* The product of two large matrices of floats. A task takes some rows through all of the depth. */

/* The units of depth that are packed at a time, and the rows of a transposed `a` that are. */
#define CHUNK 256
#define BAND (16 * TILE)

/* Unit k of m neighbouring columns of a [depth, width] matrix. */
INLINE Vector unit_of(const Matmul *call, const float *columns, i64 width, i64 k, i64 m) {
    if (call->kind == FLOATS) return load(columns + k * width, m);
    const Vector odd = 2 * k + 1 < call->depth ? load(columns + (2 * k + 1) * width, m) : splat(0);
    return (Vector)(half_of(load(columns + 2 * k * width, m)) | half_of(odd) << 16);
}

static int matmul(const void *arguments, i64 part) {
    const Matmul *call = arguments;
    const i64 M = call->rows, N = call->columns, K = units(call->kind, call->depth);
    const i64 first = M * part / call->parts, end = M * (part + 1) / call->parts;
    float *band = aligned_alloc(64, (CHUNK * BAND + packed_size(FLOATS, CHUNK, N)) * sizeof(float));
    if (!band) return 1;
    float *packed = memset(band + CHUNK * BAND, 0, packed_size(FLOATS, CHUNK, N) * sizeof(float));

    for (i64 start = 0; start < K; start += CHUNK) {
        const i64 depth = least(CHUNK, K - start);
        for (i64 k = 0; k < depth; k++)
            EACH_VECTOR(j, m, N, {
                float *to = packed + (j - j % PANEL) * CHUNK + k * PANEL + j % PANEL;
                store(to, m, unit_of(call, call->b + j, N, start + k, m));
            });
        for (i64 top = first; top < end; top += BAND) {
            const i64 rows = least(BAND, end - top);
            for (i64 k = 0; call->is_transposed && k < depth; k++)
                EACH_VECTOR(i, m, rows, {
                    store(band + k * BAND + i, m, unit_of(call, call->a + top + i, M, start + k, m));
                });
            for (i64 i = 0; i < rows; i += TILE) {
                const Left left = call->is_transposed ? (Left){band + i, 1, BAND, depth, 1}
                                                      : (Left){call->a + (top + i) * K + start, K, 1, depth, 1};
                float *to = call->c + (top + i) * N;
                for (i64 j = 0; j < N; j += PANEL)
                    tile(call->kind, rows - i, left, packed + j * CHUNK, to + j, N, N - j, start > 0);
            }
        }
    }
    free(band);
    return 0;
}
