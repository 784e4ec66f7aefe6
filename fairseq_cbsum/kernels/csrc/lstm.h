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
    float *read = malloc(g.rows * (E + 5 * H) * sizeof(float)); /* [x, h] of each row */
    if (!read) return 1;
    float *sums = read + g.rows * (E + H);

    for (i64 k = 0; k < g.rows; k++) {
        const i64 row = g.order[k * g.stride];
        memcpy(read + k * (E + H) + E, s->h + row * H, H * sizeof(float));
        memcpy(call->last_c + (row * D + g.direction) * H, s->c + row * H, H * sizeof(float));
    }
    for (i64 step = 0, n; (n = rows_at(s, g, step)); step++) {
        for (i64 k = 0; k < n; k++) {
            const i64 at = place(s, g, g.order[k * g.stride], step);
            memcpy(read + k * (E + H), call->x + at * E, E * sizeof(float));
            if (call->read)
                memcpy(call->read + (g.direction * saved + at) * (E + H), read + k * (E + H),
                       (E + H) * sizeof(float));
        }
        product(s->kind, n, E + H, 4 * H, read, weight, sums);
        for (i64 k = 0; k < n; k++) {
            const i64 row = g.order[k * g.stride], at = place(s, g, row, step);
            float *z = sums + k * 4 * H, *h = read + k * (E + H) + E;
            float *c = call->last_c + (row * D + g.direction) * H;
            cell(H, z, bias, c, c, h);
            memcpy(call->states + (at * D + g.direction) * H, h, H * sizeof(float));
            if (s->gates) {
                memcpy(s->gates + (g.direction * saved + at) * 4 * H, z, 4 * H * sizeof(float));
                memcpy(s->cells + (g.direction * saved + at) * H, c, H * sizeof(float));
            }
        }
    }
    for (i64 k = 0; k < g.rows; k++)
        memcpy(call->last_h + (g.order[k * g.stride] * D + g.direction) * H, read + k * (E + H) + E,
               H * sizeof(float));
    free(read);
    return 0;
}

static int lstm_backward(const void *arguments, i64 task) {
    const LstmBackward *call = arguments;
    const Sequences *s = &call->sequences;
    const Group g = group_of(s, task);
    const i64 E = s->inputs, H = s->hidden, D = s->directions;
    const i64 saved = g.direction * s->batch * s->length;
    const float *weight = call->weight + g.direction * packed_size(s->kind, 4 * H, E + H);
    float *d_sums = malloc(g.rows * (E + 5 * H) * sizeof(float));
    if (!d_sums) return 1;
    float *d_read = d_sums + g.rows * 4 * H;

    for (i64 step = s->lengths[g.order[0]] - 1; step >= 0; step--) {
        const i64 n = rows_at(s, g, step);
        for (i64 k = 0; k < n; k++) {
            const i64 row = g.order[k * g.stride], at = place(s, g, row, step);
            const float *z = s->gates + (saved + at) * 4 * H, *c = s->cells + (saved + at) * H;
            const float *before = step ? c + (g.direction ? H : -H) : s->c + row * H;
            const float *d_state = call->d_states + (at * D + g.direction) * H;
            float *d_h = call->d_h + (row * D + g.direction) * H, *d_z = d_sums + k * 4 * H;
            add(d_h, d_state, H);
            cell_backward(H, z, before, c, d_h, call->d_c + (row * D + g.direction) * H, d_z);
            memcpy(call->d_gates + (saved + at) * 4 * H, d_z, 4 * H * sizeof(float));
        }
        product(s->kind, n, 4 * H, E + H, d_sums, weight, d_read);
        for (i64 k = 0; k < n; k++) {
            const i64 row = g.order[k * g.stride];
            const float *d = d_read + k * (E + H);
            memcpy(call->d_x + (saved + place(s, g, row, step)) * E, d, E * sizeof(float));
            memcpy(call->d_h + (row * D + g.direction) * H, d + E, H * sizeof(float));
        }
    }
    free(d_sums);
    return 0;
}
