/* One article's whole beam search: the loop of nn's `decode` around the kernels of its steps. */

#define BOS 0
#define UNK 3

/* What each row carries to the next step, beside the decoder's state. */
typedef struct {
    i64 *written;     /* [rows, the words so far] */
    float *log_probs; /* the same */
    uint8_t *next;    /* [rows, length], where the row can go on without a splice */
    uint8_t *may_end; /* [rows], whether it can end without one */
} Paths;

/* The arguments of all kernels of a step. They point to each other's results. */
typedef struct {
    Decoder decoder;
    Readout readout;
    Logits logits;
    Screen screen;
    Mix mix;
    Constrain constrain;
    Select select;
    Paths paths, spare;
    float *h, *c, *context, *coverage, *embedded, *log_sum, *bounds;
    uint8_t *follows; /* [length] */
    void *blocks[64]; /* all that has to be freed */
    int count, failed;
} Work;

static void *zeros(Work *w, i64 count, i64 size) {
    void *block = w->blocks[w->count++] = calloc(count + 1, size);
    w->failed |= !block;
    return block;
}

#define NEW(type, count) ((type *)zeros(w, count, sizeof(type)))

static Paths new_paths(Work *w, i64 rows, i64 steps, i64 length) {
    return (Paths){NEW(i64, rows * steps), NEW(float, rows * steps), NEW(uint8_t, rows * length),
                   NEW(uint8_t, rows)};
}

static void prepare(const BeamSearch *s, Work *w) {
    Recurrence *r = &w->decoder.recurrence;
    w->decoder = s->decoder;
    const i64 R = r->rows, S = r->length, H = r->layers * r->hidden, C = r->state_width;
    const i64 V = s->words, D = s->width, blocks = blocks_of(V), panel = kernels->panel;
    r->first_h = w->h = NEW(float, R * H), r->h = NEW(float, R * H);
    r->first_c = w->c = NEW(float, R * H), r->c = NEW(float, R * H);
    r->first_context = w->context = NEW(float, R * C), r->context = NEW(float, R * C);
    r->first_coverage = w->coverage = NEW(float, R * S), r->coverage = NEW(float, R * S);
    r->attention = NEW(float, R * S), r->log_attention = NEW(float, R * S);
    r->x = NEW(float, R * r->embed), w->decoder.embedded = w->embedded = NEW(float, R * r->embed);
    r->gates = NEW(float, R * 4 * H), r->query = NEW(float, R * r->width);

    const i64 panels = (R + panel - 1) / panel, lanes = panel / 2;
    w->readout = (Readout){r, D, s->output_weight, s->output_bias, s->gate_weight, s->gate_bias,
                           NEW(float, R * (r->hidden + C)), NEW(float, R * D),
                           NEW(float, panels * D * panel), NEW(float, R)};

    const i64 count = s->shortlist.bytes ? R : (R + lanes - 1) / lanes * lanes;
    float *table = NEW(float, count * blocks * BLOCK), *sum = NEW(float, blocks * count);
    w->bounds = NEW(float, blocks * count), w->log_sum = NEW(float, R);
    w->logits = (Logits){{s->vocabulary_weight, FLOATS, V, D, panels, NULL, table},
                         s->vocabulary_bias, w->readout.packed, count, w->bounds, sum};
    w->screen = (Screen){s->shortlist, s->shortlist_bias, w->readout.features, R, count,
                         NEW(float, R * (4 + D / BYTES)), w->bounds, sum, table, w->log_sum};
    NextWord p = {R, V, S, 1, count, table, NEW(float, R), NEW(float, R * S), w->bounds, count};
    if (s->shortlist.bytes) p.row_stride = blocks * BLOCK, p.word_stride = 1;

    w->mix = (Mix){p, w->log_sum, r->attention, w->readout.gate_logit, s->first, s->is_slot, s->ids};
    w->constrain = (Constrain){p, s->controls, s->limits, NULL, 0, 0, s->ngram, s->penalties,
                               NEW(uint8_t, R), NEW(float, R)};
    w->select = (Select){p, w->constrain.is_forced, w->constrain.end_log_prob, s->controls, R,
                         s->totals, s->wanted, NEW(i64, 2 * R), NEW(i64, 2 * R), NEW(float, 2 * R),
                         NEW(uint8_t, 2 * R), NEW(i64, R), NEW(uint8_t, 1)};
    w->paths = new_paths(w, R, s->steps, S), w->spare = new_paths(w, R, s->steps, S);
    w->follows = NEW(uint8_t, S);
}

#undef NEW

INLINE i64 word_of(const BeamSearch *s, i64 id) { return id < s->words ? id : s->article[id - s->words]; }

static void embed(const BeamSearch *s, Work *w, i64 row, i64 word) {
    const i64 E = s->decoder.recurrence.embed;
    memcpy(w->embedded + row * E, s->embedding + (word < s->embedded_words ? word : UNK) * E, E * sizeof(float));
}

#define COPY_ROW(to, row, from, parent, n) memcpy((to) + (row) * (n), (from) + (parent) * (n), (n) * sizeof *(to))

static void start(const BeamSearch *s, Work *w) {
    const Recurrence *r = &s->decoder.recurrence;
    for (i64 row = 0; row < r->rows; row++) {
        COPY_ROW(w->h, row, r->first_h, row, r->layers * r->hidden);
        COPY_ROW(w->c, row, r->first_c, row, r->layers * r->hidden);
        COPY_ROW(w->context, row, r->first_context, row, r->state_width);
        COPY_ROW(w->coverage, row, r->first_coverage, row, r->length);
        if (s->openings) COPY_ROW(w->paths.next, row, s->openings, row, r->length);
        w->paths.may_end[row] = 1;
        embed(s, w, row, BOS);
    }
}

/* From the words that the rows have read to P_attn. */
static int next_word(const BeamSearch *s, Work *w, int threads) {
    const i64 rows = s->decoder.recurrence.rows;
    if (run(kernels->decoder, &w->decoder, s->decoder.recurrence.parts, threads)) return 1;
    run(kernels->readout, &w->readout, 1, 1);
    if (s->shortlist.bytes) {
        run_screen(&w->screen, threads);
    } else {
        run(kernels->logits, &w->logits, blocks_of(s->words), threads);
        for (i64 row = 0; row < rows; row++) w->log_sum[row] = log_sum_of(&w->screen, s->words, row);
    }
    return run(mix, &w->mix, rows, threads);
}

/* As Runs.penalise. */
static void penalise_splices(const BeamSearch *s, Work *w, i64 row) {
    const NextWord *p = &w->mix.p_attn;
    const i64 S = p->length;
    const float penalty = s->penalties[1];
    memset(w->follows, 0, S);
    for (i64 i = 0; i < S; i++) w->follows[s->first[i]] |= w->paths.next[row * S + i];
    for (i64 i = 0; i < S; i++) p->slots[row * S + i] -= w->follows[i] ? 0 : penalty;
    p->shift[row] -= penalty;
    if (w->paths.may_end[row]) *entry(p, row, s->controls[2]) += penalty;
}

/* As Runs.advance. */
static void advance_run(const BeamSearch *s, Work *w, i64 row, i64 parent, i64 word) {
    const i64 S = s->decoder.recurrence.length;
    const uint8_t *before = w->paths.next + parent * S;
    uint8_t *next = w->spare.next + row * S, is_stop = 0, is_followed = 0;
    for (i64 i = 0; i < s->stop_count; i++) is_stop |= s->stops[i] == word;
    for (i64 i = 0; i < S; i++) is_followed |= s->article[i] == word && before[i];
    for (i64 i = 0; i < S; i++)
        next[i] = is_stop ? s->openings[i] : i && s->article[i - 1] == word && (before[i - 1] || !is_followed);
    w->spare.may_end[row] = is_stop;
}

/* Writes the `length` words of a candidate's row, and then its own. */
static void extend(const Work *w, i64 candidate, i64 length, i64 *ids, float *log_probs) {
    const i64 parent = w->select.rows[candidate];
    COPY_ROW(ids, 0, w->paths.written, parent, length);
    COPY_ROW(log_probs, 0, w->paths.log_probs, parent, length);
    ids[length] = w->select.columns[candidate], log_probs[length] = w->select.log_probs[candidate];
}

/* The kept candidates become the rows. */
static void advance(const BeamSearch *s, Work *w, i64 length) {
    const Recurrence *r = &w->decoder.recurrence;
    const i64 S = r->length, stride = length + 1;
    for (i64 row = 0; row < r->rows; row++) {
        const i64 kept = w->select.kept[row], parent = w->select.rows[kept];
        const i64 word = word_of(s, w->select.columns[kept]);
        COPY_ROW(w->h, row, r->h, parent, r->layers * r->hidden);
        COPY_ROW(w->c, row, r->c, parent, r->layers * r->hidden);
        COPY_ROW(w->context, row, r->context, parent, r->state_width);
        COPY_ROW(w->coverage, row, r->coverage, parent, S);
        for (i64 i = 0; r->uses_coverage && i < S; i++) w->coverage[row * S + i] += r->attention[parent * S + i];
        embed(s, w, row, word);
        extend(w, kept, length, w->spare.written + row * stride, w->spare.log_probs + row * stride);
        if (s->openings) advance_run(s, w, row, parent, word);
    }
    const Paths used = w->paths;
    w->paths = w->spare, w->spare = used;
}

static int decode(const BeamSearch *s, Work *w, int threads) {
    const i64 rows = s->decoder.recurrence.rows;
    /* Only <unk> and the end symbol can gain by a penalty, and both are in the first block. */
    const float gain = fmaxf(fmaxf(-s->penalties[0], s->penalties[1]), 0);
    start(s, w);
    for (i64 length = 0, found = 0; length < s->steps; length++) {
        if (next_word(s, w, threads)) return 1;
        w->constrain.written = w->paths.written, w->constrain.length = length;
        w->constrain.may_end = length >= s->min_len;
        run(constrain, &w->constrain, 1, 1);
        for (i64 row = 0; row < rows; row++) {
            if (s->openings) penalise_splices(s, w, row);
            w->bounds[row] += gain;
        }
        run(select_beams, &w->select, 1, 1);
        for (i64 i = 0; i < rows && found < rows; i++) {
            if (!w->select.is_final[i]) continue;
            i64 *words = s->found_words + found * s->steps;
            extend(w, i, length, words, s->found_log_probs + found * s->steps);
            for (i64 t = 0; t <= length; t++) words[t] = word_of(s, words[t]);
            s->found_lengths[found++] = length + 1;
        }
        if (!*w->select.is_open) break;
        advance(s, w, length);
    }
    return 0;
}

static int beam_search(const BeamSearch *s, int threads) {
    Work w = {0};
    prepare(s, &w);
    const int failed = w.failed || decode(s, &w, threads);
    while (w.count) free(w.blocks[--w.count]);
    return failed;
}
