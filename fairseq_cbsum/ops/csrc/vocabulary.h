/* The output layer with its softmax, a block of words at a time, while the block is in the cache.
 * A vector's lanes are rows of the batch, so the large weight matrix is never packed, and maxima
 * and sums over words need no work across lanes. */

#define CACHE_LINE 16 /* floats */

/* One task for each block. */
static int logits(const void *arguments, i64 block) {
    const Logits *call = arguments;
    const Vocabulary v = call->vocabulary;
    const i64 first = block * v.block, words = least(v.block, v.words - first);
    const float *bias = call->bias + first;
    float *table = v.table + block * v.block_stride;

    const i64 share = (TILE * v.width + v.panels - 1) / v.panels;
    for (i64 w = 0; w < words; w += TILE) {
        const Left left = {v.weight + (first + w) * v.width, v.width, 1, v.width, 1, 0};
        for (i64 p = 0; p < v.panels; p++) {
            float *to = table + p * v.panel_stride + w * v.word_stride;
            for (i64 k = 0; k < share; k += CACHE_LINE)
                __builtin_prefetch(left.a + TILE * v.width + p * share + k, 0, 2);
            for (i64 i = 0; i < TILE; i++)
                for (i64 k = 0; k < PANEL; k += CACHE_LINE)
                    __builtin_prefetch(to + i * v.word_stride + k, 1);
            tile(words - w, left, call->features + p * v.width * PANEL, to, v.word_stride, PANEL, 0);
        }
    }

    for (i64 row = 0; row < v.panels * PANEL; row += LANES) {
        float *column = table + row / PANEL * v.panel_stride + row % PANEL;
        Vector largest = splat(-INFINITY), sum = {0};
        for (i64 w = 0; w < words; w++)
            largest = VECTOR_MAX(largest, load(column + w * v.word_stride, LANES) + bias[w]);
        for (i64 w = 0; w < words; w++) {
            const Vector logit = load(column + w * v.word_stride, LANES) + bias[w];
            const Vector power = exp_of(logit - largest);
            store(column + w * v.word_stride, LANES, call->keep_exponentials ? power : logit);
            sum += power;
        }
        store(call->largest + block * v.panels * PANEL + row, LANES, largest);
        store(call->sum + block * v.panels * PANEL + row, LANES, sum);
    }
    return 0;
}

/* Turns a block's table into the logits' gradient, whose sums are the bias's. */
static void scale_block(const LogitsBackward *call, i64 block, i64 words, float *sums) {
    const Vocabulary v = call->vocabulary;
    memset(sums, 0, words * LANES * sizeof(float));
    for (i64 p = 0; p < v.panels; p++) {
        const float *scale = call->scale + (block * v.panels + p) * PANEL;
        const Vector low = load(scale, LANES), high = load(scale + LANES, LANES);
        float *entry = v.table + block * v.block_stride + p * v.panel_stride;
        for (i64 w = 0; w < words; w++, entry += PANEL) {
            const Vector a = low * load(entry, LANES), b = high * load(entry + LANES, LANES);
            store(entry, LANES, a), store(entry + LANES, LANES, b);
            add_to(sums + w * LANES, LANES, a + b);
        }
    }
    float *d_bias = call->d_bias + block * v.block;
    for (i64 w = 0; w < words; w++)
        d_bias[w] = sum_lanes(load(sums + w * LANES, LANES)) + (call->accumulate ? d_bias[w] : 0);
}

/* One task for each part of the blocks, with its own sum for the features' gradient.
 * The table's word_stride is PANEL. */
static int logits_backward(const void *arguments, i64 part) {
    const LogitsBackward *call = arguments;
    const Vocabulary v = call->vocabulary;
    const i64 blocks = (v.words + v.block - 1) / v.block, rows = v.panels * PANEL;
    float *sums = malloc(v.block * (LANES + v.width + TILE) * sizeof(float));
    if (!sums) return 1;
    float *columns = sums + v.block * LANES; /* the block's weights as [width / TILE, words, TILE] */
    float *d_features = call->d_features + part * rows * v.width;

    for (i64 block = part; block < blocks; block += call->parts) {
        const i64 first = block * v.block, words = least(v.block, v.words - first);
        const float *table = v.table + block * v.block_stride;
        const float *weight = v.weight + first * v.width;
        scale_block(call, block, words, sums);

        for (i64 j = 0; j < v.width; j += PANEL)
            for (i64 w = 0; w < words; w += TILE) {
                float *to = call->d_weight + (first + w) * v.width + j;
                for (i64 i = 0; i < TILE; i++)
                    for (i64 k = 0; k < PANEL; k += CACHE_LINE) {
                        __builtin_prefetch(to + i * v.width + k, 1);
                        __builtin_prefetch(weight + (w + i) * v.width + j + k, 0, 2);
                    }
                const Left left = {table + w * PANEL, PANEL, 1, PANEL, v.panels, v.panel_stride};
                tile(words - w, left, call->features + j * rows, to, v.width, v.width - j,
                     call->accumulate);
            }

        for (i64 w = 0; w < words; w++) {
            i64 j = 0;
            for (; j + TILE <= v.width; j += TILE)
                memcpy(columns + j * words + w * TILE, weight + w * v.width + j, TILE * sizeof(float));
            for (i64 i = 0; j + i < v.width; i++)
                columns[j * words + w * TILE + i] = weight[w * v.width + j + i];
        }
        for (i64 p = 0; p < v.panels; p++)
            for (i64 j = 0; j < v.width; j += TILE) {
                const Left left = {columns + j * words, 1, TILE, words, 1, 0};
                float *to = d_features + (p * v.width + j) * PANEL;
                for (i64 k = 0; k < TILE * PANEL; k += CACHE_LINE) __builtin_prefetch(to + k, 1);
                tile(v.width - j, left, table + p * v.panel_stride, to, PANEL, PANEL, 1);
            }
    }
    free(sums);
    return 0;
}
