/* The output layer with its softmax, a tile at a time, while the tile is in the cache.
 * A vector's lanes are rows of the batch, so the large weight matrix is never packed, and maxima
 * and sums over words need no work across lanes. */

/* Sets the largest of each lane's `words` logits, and the sum of the powers exp(logit - largest). */
INLINE void summarise(float *logits, i64 words, int keeps_powers, float *largest, float *sum) {
    Vector most[4] = {splat(-INFINITY), splat(-INFINITY), splat(-INFINITY), splat(-INFINITY)}, total = {0};
    for (i64 w = 0; w < words; w += 4)
        for (i64 i = 0; i < 4; i++)
            most[i] = VECTOR_MAX(most[i], load(logits + least(w + i, words - 1) * PANEL, LANES));
    for (i64 i = 1; i < 4; i++) most[0] = VECTOR_MAX(most[0], most[i]);
    for (i64 w = 0; w < words; w++) {
        const Vector power = exp_of(load(logits + w * PANEL, LANES) - most[0]);
        if (keeps_powers) store(logits + w * PANEL, LANES, power);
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
    const float *weight = v.weight + first * v.width, *bias = call->bias + first;
    float *halves = v.kind == HALVES ? new_floats(BLOCK * depth) : NULL;
    if (v.kind == HALVES && !halves) return 1;
    float sums[BLOCK * PANEL] __attribute__((aligned(64)));

    for (i64 p = 0, is_cached = 0; p < v.panels; p++) {
        const i64 place = v.tiles ? v.tiles[block * v.panels + p] : 0;
        if (place < 0) continue;
        const float *features = call->features + p * depth * PANEL;
        for (i64 w = 0; w < words; w += TILE) {
            if (!is_cached)
                EACH_LINE(k, TILE * v.width) __builtin_prefetch(weight + (w + 2 * TILE) * v.width + k);
            for (i64 i = w; halves && !is_cached && i < least(w + TILE, words); i++)
                to_halves(halves + i * depth, weight + i * v.width, v.width);
            const Left left = {(halves ? halves : weight) + w * depth, depth, 1, depth, 1};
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
            summarise(column, words, !!v.tiles, call->largest + block * call->count + row,
                      call->sum + block * call->count + row);
        }
        if (v.tiles) copy_to_memory(v.table + place * BLOCK * PANEL, sums, words * PANEL);
    }
    free(halves);
    return 0;
}

/* The logits' gradient from a tile of `powers`. Its rows are added to the bias's `sums`. */
INLINE void scale_tile(const float *powers, i64 words, const float *scale, float *gradient, float *sums) {
    const Vector low = load(scale, LANES), high = load(scale + LANES, LANES);
    for (i64 w = 0; w < words; w++, powers += PANEL, gradient += PANEL) {
        const Vector a = low * load(powers, LANES), b = high * load(powers + LANES, LANES);
        store(gradient, LANES, a), store(gradient + LANES, LANES, b);
        add_to(sums + w * LANES, LANES, a + b);
    }
}

/* One task for each part of the blocks, with its own sum for the features' gradient. */
static int logits_backward(const void *arguments, i64 part) {
    const LogitsBackward *call = arguments;
    const Vocabulary v = call->vocabulary;
    const i64 rows = v.panels * PANEL, size = BLOCK * PANEL, span = units(v.kind, PANEL), step = spread(v.width);
    float *sums = new_floats(BLOCK * (LANES + rows + PANEL + step));
    if (!sums) return 1;
    float *gradients = sums + BLOCK * LANES, *room = gradients + BLOCK * rows, *columns = room + size;
    float *d_features = call->d_features + part * rows * v.width;

    for (i64 first = part * BLOCK; first < v.words; first += call->parts * BLOCK) {
        const i64 words = least(BLOCK, v.words - first), depth = units(v.kind, words);
        const i64 *tiles = v.tiles + first / BLOCK * v.panels;
        float *d_weight = call->d_weight + first * v.width;
        i64 kept = 0;
        memset(sums, 0, words * LANES * sizeof(float));
        for (i64 p = 0; p < v.panels; p++) {
            if (tiles[p] < 0) continue;
            const float *powers = v.table + tiles[p] * size;
            /* Unless tiles are skipped, this task takes that one next. */
            const float *next = powers + size * (p + 1 < v.panels ? 1 : 1 + (call->parts - 1) * v.panels);
            if (!kept) copy_columns(v.kind, v.weight + first * v.width, words, v.width, v.width, columns, step);
            float *entry = gradients + kept++ * size;
            scale_tile(powers, words, call->scale + first / BLOCK * rows + p * PANEL, entry, sums);
            if (v.kind == HALVES) copy_columns(HALVES, entry, words, PANEL, PANEL, room, PANEL);
            for (i64 j = 0; j < v.width; j += TILE) {
                const Left left = {columns + j, 1, step, depth, 1};
                float *to = d_features + (p * v.width + j) * PANEL;
                EACH_LINE(k, TILE * PANEL) __builtin_prefetch(to + k, 1);
                prefetch(next + j * size / v.width, TILE * size / v.width);
                tile(v.kind, v.width - j, left, v.kind == HALVES ? room : entry, to, PANEL, PANEL, 1);
            }
            rows_to_units(v.kind, words, PANEL, entry);
        }
        if (!kept && call->accumulate) continue;

        for (i64 w = 0; w < words; w++) {
            float *d_bias = call->d_bias + first + w;
            *d_bias = sum_lanes(load(sums + w * LANES, LANES)) + (call->accumulate ? *d_bias : 0);
        }
        if (!kept) {
            memset(d_weight, 0, words * v.width * sizeof(float));
            continue;
        }
        for (i64 w = 0; w < words; w += TILE)
            for (i64 j = 0; j < v.width; j += PANEL) {
                float *to = d_weight + w * v.width + j;
                prefetch(d_weight + (w + TILE) * v.width + j * TILE, TILE * PANEL);
                prefetch(v.weight + (first + call->parts * BLOCK + w) * v.width + j * TILE, TILE * PANEL);
                const Left left = {gradients + w * span, span, 1, span, v.panels, size, tiles};
                tile(v.kind, words - w, left, call->features + j * units(v.kind, rows), to, v.width,
                     v.width - j, call->accumulate);
            }
    }
    free(sums);
    return 0;
}
