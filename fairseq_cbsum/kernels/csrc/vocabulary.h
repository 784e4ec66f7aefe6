/* The output layer with its softmax, a tile at a time, while the tile is in the cache.
 * A vector's lanes are rows of the batch, so the large weight matrix is never packed, and maxima
 * and sums over words need no work across lanes. */

/* Sets the largest of each lane's `words` logits, and the sum of exp(logit - largest). */
INLINE void summarise(const float *logits, i64 words, float *powers, float *largest, float *sum) {
    Vector most[4] = {splat(-INFINITY), splat(-INFINITY), splat(-INFINITY), splat(-INFINITY)}, total = {0};
    for (i64 w = 0; w < words; w += 4)
        for (i64 i = 0; i < 4; i++)
            most[i] = VECTOR_MAX(most[i], load(logits + least(w + i, words - 1) * PANEL, LANES));
    for (i64 i = 1; i < 4; i++) most[0] = VECTOR_MAX(most[0], most[i]);
    for (i64 w = 0; w < words; w++) {
        const Vector power = exp_of(load(logits + w * PANEL, LANES) - most[0]);
        if (powers) store(powers + w * PANEL, LANES, power);
        total += power;
    }
    store(largest, LANES, most[0]), store(sum, LANES, total);
}

/* One task for each block. */
static int logits(const void *arguments, i64 block) {
    const Logits *call = arguments;
    const Vocabulary v = call->vocabulary;
    const i64 first = block * BLOCK, words = least(BLOCK, v.words - first);
    const i64 depth = units(v.kind, v.width);
    const float *weight = v.weight + first * depth, *bias = call->bias + first;
    float sums[BLOCK * PANEL] __attribute__((aligned(64)));

    for (i64 p = 0, is_cached = 0; p < v.panels; p++) {
        const i64 place = v.tiles ? v.tiles[block * v.panels + p] : 0;
        if (place < 0) continue;
        const float *features = call->features + p * depth * PANEL;
        for (i64 w = 0; w < words; w += TILE) {
            if (!is_cached)
                EACH_LINE(k, TILE * depth) __builtin_prefetch(weight + (w + 2 * TILE) * depth + k);
            const Left left = {weight + w * depth, depth, 1, depth, 1};
            tile(v.kind, words - w, left, features, sums + w * PANEL, PANEL, PANEL, 0);
        }
        is_cached = 1;

        for (i64 row = p * PANEL; row < least((p + 1) * PANEL, call->count); row += LANES) {
            float *column = sums + row % PANEL;
            for (i64 w = 0; w < words; w++) {
                const Vector logit = load(column + w * PANEL, LANES) + bias[w];
                store(column + w * PANEL, LANES, logit);
                if (v.table && !v.tiles) store(v.table + (first + w) * call->count + row, LANES, logit);
            }
            summarise(column, words, v.tiles ? v.table + place * BLOCK * PANEL + row % PANEL : NULL,
                      call->largest + block * call->count + row, call->sum + block * call->count + row);
        }
    }
    return 0;
}

/* Turns a tile into the logits' gradient, and adds its rows to the bias's `sums`. */
INLINE void scale_tile(float *entry, i64 words, const float *scale, float *sums) {
    const Vector low = load(scale, LANES), high = load(scale + LANES, LANES);
    for (i64 w = 0; w < words; w++, entry += PANEL) {
        const Vector a = low * load(entry, LANES), b = high * load(entry + LANES, LANES);
        store(entry, LANES, a), store(entry + LANES, LANES, b);
        add_to(sums + w * LANES, LANES, a + b);
    }
}

/* The units that hold row w of a [words, n] matrix, or for HALVES rows 2w and 2w + 1. */
INLINE const float *units_of_row(i64 kind, const float *matrix, i64 words, i64 n, i64 w, float *room) {
    if (kind == FLOATS) return matrix + w * n;
    EACH_VECTOR(j, m, n, {
        const Vector odd = 2 * w + 1 < words ? load(matrix + (2 * w + 1) * n + j, m) : splat(0);
        store(room + j, m, (Vector)(half_of(load(matrix + 2 * w * n + j, m)) | half_of(odd) << 16));
    });
    return room;
}

/* One task for each part of the blocks, with its own sum for the features' gradient. */
static int logits_backward(const void *arguments, i64 part) {
    const LogitsBackward *call = arguments;
    const Vocabulary v = call->vocabulary;
    const i64 rows = v.panels * PANEL, size = BLOCK * PANEL;
    float *sums = malloc((BLOCK * (LANES + PANEL + v.width + TILE) + v.width) * sizeof(float));
    if (!sums) return 1;
    float *room = sums + BLOCK * LANES, *columns = room + size + v.width; /* [width / TILE, depth, TILE] */
    float *d_features = call->d_features + part * rows * v.width;

    for (i64 first = part * BLOCK; first < v.words; first += call->parts * BLOCK) {
        const i64 words = least(BLOCK, v.words - first), depth = units(v.kind, words);
        const i64 *tiles = v.tiles + first / BLOCK * v.panels;
        float *first_tile = NULL, *d_weight = call->d_weight + first * v.width;
        memset(sums, 0, words * LANES * sizeof(float));
        for (i64 p = 0; p < v.panels; p++) {
            if (tiles[p] < 0) continue;
            float *entry = v.table + tiles[p] * size;
            for (i64 w = 0; !first_tile && w < depth; w++) {
                const float *row = units_of_row(v.kind, v.weight + first * v.width, words, v.width, w, room);
                i64 j = 0;
                for (; j + TILE <= v.width; j += TILE)
                    memcpy(columns + j * depth + w * TILE, row + j, TILE * sizeof(float));
                for (i64 i = 0; j + i < v.width; i++) columns[j * depth + w * TILE + i] = row[j + i];
            }
            if (!first_tile) first_tile = entry;
            scale_tile(entry, words, call->scale + first / BLOCK * rows + p * PANEL, sums);
            for (i64 w = 0; v.kind == HALVES && w < depth; w++)
                units_of_row(HALVES, entry, words, PANEL, w, room + w * PANEL);
            for (i64 j = 0; j < v.width; j += TILE) {
                const Left left = {columns + j * depth, 1, TILE, depth, 1};
                float *to = d_features + (p * v.width + j) * PANEL;
                EACH_LINE(k, TILE * PANEL) __builtin_prefetch(to + k, 1);
                tile(v.kind, v.width - j, left, v.kind == HALVES ? room : entry, to, PANEL, PANEL, 1);
            }
            for (i64 w = 0; v.kind == HALVES && w < words; w++) to_halves(entry + w * PANEL, PANEL);
        }
        if (!first_tile && call->accumulate) continue;

        for (i64 w = 0; w < words; w++) {
            float *d_bias = call->d_bias + first + w;
            *d_bias = sum_lanes(load(sums + w * LANES, LANES)) + (call->accumulate ? *d_bias : 0);
        }
        if (!first_tile) memset(d_weight, 0, words * v.width * sizeof(float));
        for (i64 j = 0; first_tile && j < v.width; j += PANEL)
            for (i64 w = 0; w < words; w += TILE) {
                float *to = d_weight + w * v.width + j;
                for (i64 i = 0; i < TILE; i++)
                    EACH_LINE(k, PANEL) __builtin_prefetch(to + (TILE + i) * v.width + k, 1);
                const Left left = {first_tile + w * PANEL, PANEL, 1, units(v.kind, PANEL),
                                   v.panels, size, tiles};
                tile(v.kind, words - w, left, call->features + j * units(v.kind, rows), to, v.width,
                     v.width - j, call->accumulate);
            }
    }
    free(sums);
    return 0;
}
