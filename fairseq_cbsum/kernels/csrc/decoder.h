/* The pointer decoder's recurrence. A task takes its rows through all steps, so threads never wait
 * for each other. In the backward pass it needs all rows of its articles, whose keys they share. */

typedef struct {
    i64 kind, count, *rows;
    Row *views;
    float *in, *out, *scores; /* room for one layer's inputs and outputs, and for one attention */
} Part;

/* `in` is NULL if memory ran out; freeing it frees the rest. */
static Part part_of(const Recurrence *r, i64 index) {
#define OWNS(row) ((r->part ? r->part[row] : (row) * r->parts / r->rows) == index)
    const i64 widest = r->embed + r->state_width + r->width + 4 * r->hidden;
    Part p = {r->kind};
    for (i64 row = 0; row < r->rows; row++) p.count += OWNS(row);
    const i64 floats = 2 * p.count * widest + r->length + r->length % 2;
    p.in = new_floats(floats + p.count * (sizeof(i64) + sizeof(Row)) / sizeof(float));
    if (!p.in) return p;
    p.out = p.in + p.count * widest, p.scores = p.out + p.count * widest;
    p.rows = (i64 *)(p.in + floats), p.views = (Row *)(p.rows + p.count);
    for (i64 row = 0, k = 0; row < r->rows; row++)
        if (OWNS(row)) p.rows[k++] = row;
    return p;
#undef OWNS
}

INLINE i64 unfinished(const Recurrence *r, Part p, i64 step) {
    i64 n = p.count;
    while (n && p.rows[n - 1] >= r->starts[step + 1] - r->starts[step]) n--;
    return n;
}

/* Runs the body for the k-th of n rows, whose word at this step is `at`. */
#define EACH_WORD(...)                                            \
    for (i64 k = 0; k < n; k++) {                                 \
        const i64 row = p.rows[k], at = r->starts[step] + row;    \
        __VA_ARGS__                                               \
    }
/* A row's entry of the state before this step. */
#define BEFORE(name, size) \
    (step ? r->name + (r->starts[step - 1] + row) * (size) : r->first_##name + row * (size))

INLINE Row view_of(const Recurrence *r, i64 row, i64 at) {
    const i64 article = r->article[row], S = r->length, A = r->width, C = r->state_width;
    return (Row){r->keys + article * S * A, r->states + article * S * C, r->query + at * A,
                 r->coverage + at * S, r->w_c, r->v, r->lengths[article], S, A, C,
                 r->attention + at * S, r->log_attention + at * S, r->context + at * C};
}

/* out = in times the next matrix of `weight`. */
INLINE void through(const float **weight, Part p, i64 n, i64 inputs, i64 outputs) {
    product(p.kind, n, inputs, outputs, p.in, *weight, p.out);
    *weight += packed_size(p.kind, inputs, outputs);
}

static int decoder(const void *arguments, i64 index) {
    const Decoder *call = arguments;
    const Recurrence *r = &call->recurrence;
    const i64 L = r->layers, E = r->embed, H = r->hidden, S = r->length, A = r->width, C = r->state_width;
    const Part p = part_of(r, index);
    if (!p.in) return 1;
    for (i64 step = 0, n; step < r->steps && (n = unfinished(r, p, step)); step++) {
        const float *weight = call->weight, *bias = call->bias;
        EACH_WORD(copy(p.in + k * (E + C), call->embedded + at * E, E);
                  copy(p.in + k * (E + C) + E, BEFORE(context, C), C);)
        through(&weight, p, n, E + C, E);
        EACH_WORD(copy(r->x + at * E, p.out + k * E, E), add(r->x + at * E, bias, E);)
        bias += E;

        for (i64 l = 0, I = E; l < L; l++, I = H, bias += 4 * H) {
            EACH_WORD(copy(p.in + k * (I + H), l ? r->h + (at * L + l - 1) * H : r->x + at * E, I);
                      copy(p.in + k * (I + H) + I, BEFORE(h, L * H) + l * H, H);)
            through(&weight, p, n, I + H, 4 * H);
            EACH_WORD(const i64 own = (at * L + l) * H;
                      cell(H, p.out + k * 4 * H, bias, BEFORE(c, L * H) + l * H, r->c + own, r->h + own);
                      copy(r->gates + 4 * own, p.out + k * 4 * H, 4 * H);)
        }

        EACH_WORD(copy(p.in + k * 2 * H, r->c + (at * L + L - 1) * H, H);
                  copy(p.in + k * 2 * H + H, r->h + (at * L + L - 1) * H, H);)
        through(&weight, p, n, 2 * H, A);
        EACH_WORD(copy(r->query + at * A, p.out + k * A, A), add(r->query + at * A, bias, A);
                  copy(r->coverage + at * S, BEFORE(coverage, S), S);
                  if (step && r->uses_coverage)
                      add(r->coverage + at * S, r->attention + (r->starts[step - 1] + row) * S, S);
                  p.views[k] = view_of(r, row, at);)
        for (i64 k = 0, end; k < n; k = end) {
            for (end = k + 1; end < n && p.views[end].keys == p.views[k].keys;) end++;
            attend(p.views + k, end - k);
        }
    }
    free(p.in);
    return 0;
}

/* One task for all rows. */
static int readout(const void *arguments, i64 unused) {
    const Readout *call = arguments;
    const Recurrence *r = call->step;
    const i64 L = r->layers, E = r->embed, H = r->hidden, C = r->state_width, D = call->width;
    for (i64 row = 0; row < r->rows; row++) {
        const float *h = r->h + (row * L + L - 1) * H, *c = r->c + (row * L + L - 1) * H;
        const float *context = r->context + row * C, *gate = call->gate_weight;
        copy(call->inputs + row * (H + C), h, H), copy(call->inputs + row * (H + C) + H, context, C);
        call->gate_logit[row] = dot(gate, context, C) + dot(gate + C, c, H) + dot(gate + C + H, h, H) +
                                dot(gate + C + 2 * H, r->x + row * E, E) + *call->gate_bias;
    }
    product(FLOATS, r->rows, H + C, D, call->inputs, call->weight, call->features);
    for (i64 row = 0; row < r->rows; row++) {
        float *column = call->packed + (row - row % PANEL) * D + row % PANEL;
        add(call->features + row * D, call->bias, D);
        for (i64 k = 0; k < D; k++) column[k * PANEL] = call->features[row * D + k];
    }
    return 0;
}

/* The states' gradient through one row's contexts: a product over the row's steps. */
static int context_backward(const DecoderBackward *call, i64 row) {
    const Recurrence *r = &call->recurrence;
    const i64 S = r->length, C = r->state_width, article = r->article[row], positions = r->lengths[article];
    float *d_context = new_floats(r->steps * (C + positions));
    if (!d_context) return 1;
    float *attention = d_context + r->steps * C;
    i64 step = 0;
    for (; step < r->steps && r->starts[step] + row < r->starts[step + 1]; step++) {
        copy(attention + step * positions, r->attention + (r->starts[step] + row) * S, positions);
        copy(d_context + step * C, call->d_context + (r->starts[step] + row) * C, C);
    }
    const Matmul sum = {r->kind, positions, step, C, .parts = 1, .is_transposed = 1, .accumulate = 1,
                        attention, d_context, call->d_states + article * S * C};
    const int failed = matmul(&sum, 0);
    free(d_context);
    return failed;
}

/* The d_first_ tensors hold the gradient of the state that a step leaves, then of the one it found. */
static int decoder_backward(const void *arguments, i64 index) {
    const DecoderBackward *call = arguments;
    const Recurrence *r = &call->recurrence;
    const i64 L = r->layers, E = r->embed, H = r->hidden, S = r->length, A = r->width, C = r->state_width;
    const Part p = part_of(r, index);
    if (!p.in) return 1;
    for (i64 step = r->steps - 1; step >= 0; step--) {
        const i64 n = unfinished(r, p, step);
        const float *weight = call->weight;
        EACH_WORD(
            const Row view = view_of(r, row, at);
            float *d_coverage = call->d_first_coverage + row * S, *d_context = call->d_context + at * C;
            add(d_context, call->d_first_context + row * C, C);
            copy(p.scores, call->d_attention + at * S, S);
            if (r->uses_coverage) add(p.scores, d_coverage, S);
            const Gradients d = {call->d_keys + r->article[row] * S * A, call->d_query + at * A,
                                 call->d_w_c + index * A, call->d_v + index * A, p.scores};
            attend_backward(view, call->d_log_attention + at * S, d_context, d);
            add(d_coverage, p.scores, view.positions), add(d_coverage, call->d_coverage + at * S, S);
            copy(p.in + k * A, d.query, A);)
        through(&weight, p, n, A, 2 * H);
        EACH_WORD(float *d_h = call->d_first_h + row * L * H, *d_c = call->d_first_c + row * L * H;
                  add(d_h, call->d_h + at * L * H, L * H), add(d_c, call->d_c + at * L * H, L * H);
                  add(d_c + (L - 1) * H, p.out + k * 2 * H, H);
                  add(d_h + (L - 1) * H, p.out + k * 2 * H + H, H);)

        for (i64 l = L - 1; l >= 0; l--) {
            const i64 I = l ? H : E;
            EACH_WORD(const i64 own = (at * L + l) * H, carried = (row * L + l) * H;
                      cell_backward(H, r->gates + 4 * own, BEFORE(c, L * H) + l * H, r->c + own,
                                    call->d_first_h + carried, call->d_first_c + carried, p.in + k * 4 * H);
                      copy(call->d_gates + 4 * own, p.in + k * 4 * H, 4 * H);)
            through(&weight, p, n, 4 * H, I + H);
            EACH_WORD(float *d_h = call->d_first_h + (row * L + l) * H;
                      add(l ? d_h - H : call->d_x + at * E, p.out + k * (I + H), I);
                      copy(d_h, p.out + k * (I + H) + I, H);)
        }

        EACH_WORD(copy(p.in + k * E, call->d_x + at * E, E);)
        through(&weight, p, n, E, E + C);
        EACH_WORD(copy(call->d_embedded + at * E, p.out + k * (E + C), E);
                  copy(call->d_first_context + row * C, p.out + k * (E + C) + E, C);)
    }
    int failed = 0;
    for (i64 k = 0; k < p.count; k++) failed |= context_backward(call, p.rows[k]);
    free(p.in);
    return failed;
}
