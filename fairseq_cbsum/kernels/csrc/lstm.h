/* An LSTM over whole texts, with no work on padding. A task takes one direction and one group of
 * rows through all steps, so threads never wait for each other. Padding is left as it is found. */

typedef struct {
    i64 direction, rows;
    const i64 *order; /* the group's rows, longest first, `stride` apart */
    i64 stride;
} Group;

INLINE Group group_of(const Sequences *s, i64 task) {
    const i64 group = task / s->directions, rows = (s->batch - group + s->groups - 1) / s->groups;
    return (Group){task % s->directions, rows, s->order + group, s->groups};
}

INLINE i64 rows_at(const Sequences *s, Group g, i64 step) {
    i64 n = g.rows;
    while (n && s->lengths[g.order[(n - 1) * g.stride]] <= step) n--;
    return n;
}

/* The index in [batch, length] of what a row reads at a step. */
INLINE i64 place(const Sequences *s, Group g, i64 row, i64 step) {
    return row * s->length + (g.direction ? s->lengths[row] - 1 - step : step);
}

static int lstm(const void *arguments, i64 task) {
    const Lstm *call = arguments;
    const Sequences *s = &call->sequences;
    const Group g = group_of(s, task);
    const i64 E = s->inputs, H = s->hidden, D = s->directions, saved = s->batch * s->length;
    const float *weight = call->weight + g.direction * packed_size(s->kind, E + H, 4 * H);
    const float *bias = call->bias + g.direction * 4 * H;
    float *read = new_floats(g.rows * (E + 5 * H)); /* [x, h] of each row */
    if (!read) return 1;
    float *sums = read + g.rows * (E + H);

    for (i64 k = 0; k < g.rows; k++) {
        const i64 row = g.order[k * g.stride];
        copy(read + k * (E + H) + E, s->h + row * H, H);
        copy(call->last_c + (row * D + g.direction) * H, s->c + row * H, H);
    }
    for (i64 step = 0, n; (n = rows_at(s, g, step)); step++) {
        for (i64 k = 0; k < n; k++) {
            const float *x = s->x + place(s, g, g.order[k * g.stride], step) * E;
            copy(read + k * (E + H), x, E);
            prefetch(g.direction ? x - E : x + E, E);
        }
        product(s->kind, n, E + H, 4 * H, read, weight, sums);
        for (i64 k = 0; k < n; k++) {
            const i64 row = g.order[k * g.stride], at = place(s, g, row, step);
            float *z = sums + k * 4 * H, *h = read + k * (E + H) + E;
            float *c = call->last_c + (row * D + g.direction) * H;
            cell(H, z, bias, c, c, h);
            copy_to_memory(s->states + (at * D + g.direction) * H, h, H);
            if (s->gates) {
                copy_to_memory(s->gates + (g.direction * saved + at) * 4 * H, z, 4 * H);
                copy_to_memory(s->cells + (g.direction * saved + at) * H, c, H);
            }
        }
    }
    for (i64 k = 0; k < g.rows; k++)
        copy(call->last_h + (g.order[k * g.stride] * D + g.direction) * H, read + k * (E + H) + E, H);
    free(read);
    return 0;
}

/* What the backward pass reads for the word `at`. The LSTM read the word `at + back` before it. */
INLINE void prefetch_word(const LstmBackward *call, i64 direction, i64 at, i64 back) {
    const Sequences *s = &call->sequences;
    const i64 H = s->hidden, saved = direction * s->batch * s->length + at;
    prefetch(s->gates + saved * 4 * H, 4 * H);
    prefetch(s->cells + (saved + back) * H, H);
    prefetch(s->states + ((at + back) * s->directions + direction) * H, H);
    prefetch(call->d_states + (at * s->directions + direction) * H, H);
    prefetch(s->x + at * s->inputs, s->inputs);
}

/* The weight's gradient is summed over chunks of words, while they are in the cache. */
#define WORDS_A_CHUNK 256
static int lstm_backward(const void *arguments, i64 task) {
    const LstmBackward *call = arguments;
    const Sequences *s = &call->sequences;
    const Group g = group_of(s, task);
    const i64 E = s->inputs, H = s->hidden, D = s->directions, back = g.direction ? 1 : -1;
    const i64 saved = g.direction * s->batch * s->length, room = WORDS_A_CHUNK + g.rows;
    const float *weight = call->weight + g.direction * packed_size(s->kind, 4 * H, E + H);
    float *d_sums = new_floats((g.rows + room) * (E + 5 * H));
    if (!d_sums) return 1;
    float *d_read = d_sums + g.rows * 4 * H, *d_gates = d_read + g.rows * (E + H), *read = d_gates + room * 4 * H;
    Matmul chunk = {s->kind, 4 * H, 0, E + H, .parts = 1, .is_transposed = 1, .accumulate = 1,
                    d_gates, read, call->d_weight + task * 4 * H * (E + H)};
    int failed = 0;

    for (i64 step = s->lengths[g.order[0]] - 1; step >= 0; step--) {
        const i64 n = rows_at(s, g, step);
        for (i64 k = 0; k < n; k++) {
            const i64 row = g.order[k * g.stride], at = place(s, g, row, step), own = (at * D + g.direction) * H;
            const float *z = s->gates + (saved + at) * 4 * H, *c = s->cells + (saved + at) * H;
            float *d_h = call->d_h + (row * D + g.direction) * H, *d_z = d_sums + k * 4 * H;
            add(d_h, call->d_states + own, H);
            cell_backward(H, z, step ? c + back * H : s->c + row * H, c, d_h,
                          call->d_c + (row * D + g.direction) * H, d_z);
            add(call->d_bias + task * 4 * H, d_z, 4 * H);
            copy(d_gates + chunk.depth * 4 * H, d_z, 4 * H);
            copy(read + chunk.depth * (E + H), s->x + at * E, E);
            copy(read + chunk.depth * (E + H) + E, step ? s->states + own + back * D * H : s->h + row * H, H);
            chunk.depth++;
        }
        /* The next step's words arrive from memory during the product. */
        rows_to_units(s->kind, n, 4 * H, d_sums);
        for (i64 j = 0, k = 0; j < E + H; j += PANEL) {
            for (; step > 1 && k < least(n, n * (j + PANEL) / (E + H)); k++)
                prefetch_word(call, g.direction, place(s, g, g.order[k * g.stride], step - 1), back);
            panel_of_product(s->kind, n, 4 * H, E + H, j, d_sums, weight, d_read);
        }
        for (i64 k = 0; k < n; k++) {
            const i64 row = g.order[k * g.stride];
            copy_to_memory(call->d_x + (saved + place(s, g, row, step)) * E, d_read + k * (E + H), E);
            copy(call->d_h + (row * D + g.direction) * H, d_read + k * (E + H) + E, H);
        }
        if (!step || chunk.depth + g.rows > WORDS_A_CHUNK) {
            failed |= matmul(&chunk, 0);
            chunk.depth = 0;
        }
    }
    free(d_sums);
    return failed;
}
