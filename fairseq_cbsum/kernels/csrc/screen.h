/* Screening: all logits from 8-bit numbers, and then those of the likely words from floats.
 * The weights are packed, so a vector's lanes are words, and a few rows waste none of them. */

/* The unsigned byte that stands for 0. */
#ifndef BYTE_ZERO
#define BYTE_ZERO 128
#endif
/* A word that seems less likely than this keeps its rough logit. */
#define LOG_UNLIKELY -8.0f

/* Writes round((x - centre) / scale) + zero to units that are `step` apart, and returns the scale,
 * which takes the largest number to `levels`. `centre` may be NULL. */
static float to_bytes(const float *x, const float *centre, i64 width, int levels, int zero,
                      float *to, i64 step) {
    typedef uint8_t Bytes __attribute__((vector_size(LANES)));
#define CENTRED(j, m) (load(x + j, m) - (centre ? load(centre + j, m) : splat(0)))
    Vector most = splat(1e-30f), sum = {0};
    EACH_VECTOR(j, m, width, {
        most = VECTOR_MAX(most, VECTOR_MAX(CENTRED(j, m), -CENTRED(j, m)));
        sum += CENTRED(j, m);
    });
    const float factor = levels / largest_lane(most);
    EACH_VECTOR(j, m, width, {
        /* Adding 1.5 * 2^23 rounds to a whole number, which the low bits then hold. */
        const Bits rounded = (Bits)(CENTRED(j, m) * factor + 12582912.0f);
        const Bytes bytes = __builtin_convertvector(rounded + zero, Bytes);
        for (i64 k = 0; k < units(BYTES, m); k++)
            memcpy(to + (j / BYTES + k) * step, (char *)&bytes + k * BYTES, BYTES);
    });
    return 1 / factor + 0 * sum_lanes(sum); /* The sum hands a NaN on. */
#undef CENTRED
}

/* One task for each block. */
static int quantize(const void *arguments, i64 block) {
    const Quantized *q = arguments;
    for (i64 w = block * BLOCK; w < (block + 1) * BLOCK; w++) {
        const float *weight = w < q->words ? q->weight + w * q->width : q->centre;
        float *to = q->bytes + (w - w % PANEL) * units(BYTES, q->width) + w % PANEL;
        q->scale[w] = to_bytes(weight, q->centre, q->width, BYTE_ZERO - 1, BYTE_ZERO, to, PANEL);
    }
    return 0;
}

/* A row's sum of bytes stands for (sum - zero) * scale * the word's scale + offset. */
typedef struct {
    float scale, zero, offset, bytes[];
} RowBytes;

INLINE RowBytes *bytes_of(const Screen *s, i64 row) {
    return (RowBytes *)(s->room + row * (3 + units(BYTES, s->layer.width)));
}

/* One task for each row. */
static int quantize_row(const void *arguments, i64 row) {
    const Screen *s = arguments;
    const i64 width = s->layer.width;
    RowBytes *r = bytes_of(s, row);
    r->scale = to_bytes(s->features + row * width, NULL, width, 127, 0, r->bytes, 1);
    r->offset = dot(s->features + row * width, s->layer.centre, width);
    int sum = 0;
    for (i64 j = 0; j < width; j++) sum += ((const int8_t *)r->bytes)[j];
    r->zero = sum * BYTE_ZERO;
    return 0;
}

INLINE void sum_block(const Screen *s, i64 block, i64 row, const float *logits) {
    Vector most = splat(-INFINITY), sum = {0};
    for (i64 w = 0; w < BLOCK; w += LANES) most = VECTOR_MAX(most, load(logits + w, LANES));
    const float largest = largest_lane(most);
    for (i64 w = 0; w < BLOCK; w += LANES) sum += exp_of(load(logits + w, LANES) - largest);
    s->largest[block * s->count + row] = largest, s->sum[block * s->count + row] = sum_lanes(sum);
}

/* One task for each block. */
static int screen(const void *arguments, i64 block) {
    const Screen *s = arguments;
    const i64 depth = units(BYTES, s->layer.width), first = block * BLOCK;
    const i64 stride = blocks_of(s->layer.words) * BLOCK;
    const float *scale = s->layer.scale + first, *bias = s->bias + first;
    float sums[TILE][BLOCK] __attribute__((aligned(64)));
    for (i64 row = 0; row < s->rows; row += TILE) {
        const Left left = {bytes_of(s, row)->bytes, 3 + depth, 1, depth, 1};
        for (i64 w = 0; w < BLOCK; w += PANEL) {
            for (i64 i = row; s->table && i < least(row + TILE, s->rows); i++)
                EACH_LINE(k, PANEL) __builtin_prefetch(s->table + i * stride + first + w + k, 1);
            const float *panel = s->layer.bytes + (first + w) * depth;
            tile(BYTES, s->rows - row, left, panel, sums[0] + w, BLOCK, PANEL, 0);
        }
        for (i64 i = row; i < least(row + TILE, s->rows); i++) {
            const RowBytes r = *bytes_of(s, i);
            float *logits = s->table ? s->table + i * stride + first : sums[i - row];
            for (i64 w = 0; w < BLOCK; w += LANES) {
                const Vector sum = __builtin_convertvector((Integers)load(sums[i - row] + w, LANES), Vector);
                const Vector scaled = (sum - r.zero) * load(scale + w, LANES);
                store(logits + w, LANES, scaled * r.scale + (load(bias + w, LANES) + r.offset));
            }
            sum_block(s, block, i, logits);
        }
    }
    return 0;
}

/* One task for each row. */
static int rescore(const void *arguments, i64 row) {
    const Screen *s = arguments;
    const i64 blocks = blocks_of(s->layer.words), width = s->layer.width;
    const float floor = log_sum_of(s, s->layer.words, row) + LOG_UNLIKELY;
    float *logits = s->table + row * blocks * BLOCK;
    for (i64 block = 0; block < blocks; block++) {
        if (!(s->largest[block * s->count + row] > floor)) continue;
        for (i64 w = block * BLOCK; w < (block + 1) * BLOCK; w++)
            if (logits[w] > floor)
                logits[w] = dot(s->layer.weight + w * width, s->features + row * width, width) + s->bias[w];
        sum_block(s, block, row, logits + block * BLOCK);
    }
    s->log_sum[row] = log_sum_of(s, s->layer.words, row);
    return 0;
}
