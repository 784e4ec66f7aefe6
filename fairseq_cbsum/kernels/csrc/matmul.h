/* The product of two large matrices of floats. A task takes some rows through all of the depth. */

/* The units of depth that are packed at a time, and the rows of a transposed `a` that are. */
#define CHUNK 256
#define BAND (12 * TILE)

static int matmul(const void *arguments, i64 part) {
    const Matmul *call = arguments;
    const i64 kind = call->kind, M = call->rows, K = call->depth, N = call->columns;
    const i64 first = M * part / call->parts, end = M * (part + 1) / call->parts;
    float *band = new_floats(CHUNK * spread(BAND) + packed_size(FLOATS, CHUNK, N));
    if (!band) return 1;
    float *packed = band + CHUNK * spread(BAND);

    for (i64 start = 0; start < K; start += CHUNK * kind) {
        const i64 depth = least(CHUNK * kind, K - start), count = units(kind, depth);
        if (N % PANEL) memset(packed + (N - N % PANEL) * count, 0, count * PANEL * sizeof(float));
        for (i64 k = 0; k < count; k++)
            EACH_VECTOR(j, m, N, {
                float *to = packed + (j - j % PANEL) * count + k * PANEL + j % PANEL;
                store(to, m, unit_of(kind, call->b + start * N + j, depth, N, k, m));
            });
        for (i64 i = first; i < end; i += TILE) {
            Left left = {call->a + i * K + start, K, 1, count, 1};
            if (call->is_transposed) {
                const i64 within = (i - first) % BAND;
                const float *columns = call->a + start * M + i;
                if (!within) copy_columns(kind, columns, depth, M, least(BAND, end - i), band, spread(BAND));
                left = (Left){band + within, 1, spread(BAND), count, 1};
            } else if (kind == HALVES) {
                for (i64 r = 0; r < least(TILE, end - i); r++) to_halves(band + r * count, left.a + r * K, depth);
                left = (Left){band, count, 1, count, 1};
            }
            for (i64 j = 0; j < N; j += PANEL) {
                float *to = call->c + i * N + j;
                prefetch(call->c + (i + TILE) * N + j * TILE, TILE * PANEL);
                if (!call->is_transposed && j < depth)
                    EACH_ROW(r, TILE) prefetch(call->a + (i + TILE + r) * K + start + j, PANEL);
                tile(kind, end - i, left, packed + j * count, to, N, N - j, start || call->accumulate);
            }
        }
    }
    free(band);
    return 0;
}
