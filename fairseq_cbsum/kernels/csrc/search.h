/* What a search does between two steps of the decoder. */

#define PAD 1

/* The entry of a row's column: a logit, or from the vocabulary's size on, a slot. */
INLINE float *entry(const NextWord *p, i64 row, i64 column) {
    return column < p->words ? p->logits + row * p->row_stride + column * p->word_stride
                             : p->slots + row * p->length + column - p->words;
}

/* One task for each row. Doubles hold any probability that the model can give. */
static int mix(const void *arguments, i64 row) {
    const Mix *call = arguments;
    const NextWord *p = &call->p_attn;
    const i64 S = p->length, *ids = call->ids + row * S;
    const double gate = call->gate_logit[row], p_gen = 1 / (1 + exp(-gate)), p_copy = 1 / (1 + exp(gate));
    float *slots = p->slots + row * S;
    p->shift[row] = fmin(gate, 0) - log1p(exp(-fabs(gate))) - call->log_sum[row];
    memset(slots, 0, S * sizeof(float));
    for (i64 i = 0; i < S; i++) {
        slots[call->first[row * S + i]] += call->attention[row * S + i];
        __builtin_prefetch(entry(p, row, ids[i]), 1);
    }
    for (i64 i = 0; i < S; i++) {
        double probability = p_copy * (slots[i] < FLT_MIN ? FLT_MIN : slots[i]);
        if (ids[i] != PAD) {
            probability += p_gen * exp(*entry(p, row, ids[i]) - call->log_sum[row]);
            *entry(p, row, ids[i]) = -INFINITY;
        }
        slots[i] = call->is_slot[row * S + i] ? log(probability) : -INFINITY;
    }
    return 0;
}

/* One task for all rows. */
static int constrain(const void *arguments, i64 unused) {
    const Constrain *call = arguments;
    const NextWord *p = &call->p_attn;
    const i64 n = call->ngram, length = call->length;
    for (i64 row = 0; row < p->rows; row++) {
        const i64 *controls = call->controls + 4 * row, *written = call->written + row * length;
        call->is_forced[row] = call->limits[row] <= length;
        call->end_log_prob[row] = *entry(p, row, controls[2]) + (controls[2] < p->words ? p->shift[row] : 0);
        *entry(p, row, controls[3]) -= *call->unk_penalty;
        for (i64 i = 0; i < 3 - call->may_end; i++) *entry(p, row, controls[i]) -= INFINITY;
        for (i64 i = 0; n && i + n <= length; i++)
            if (!memcmp(written + i, written + length - (n - 1), (n - 1) * sizeof(i64)))
                *entry(p, row, written[i + n - 1]) -= INFINITY;
    }
    return 0;
}

/* The k largest values that were offered, from the largest down, each with its item. */
typedef struct {
    i64 k;
    float *values;
    i64 *items;
} Best;

INLINE Best none_yet(i64 k, float *values, i64 *items) {
    for (i64 i = 0; i < k; i++) values[i] = -INFINITY, items[i] = 0;
    return (Best){k, values, items};
}

INLINE void offer(Best b, float value, i64 item) {
    i64 i = b.k - 1;
    if (!(value > b.values[i])) return;
    for (; i && value > b.values[i - 1]; i--) b.values[i] = b.values[i - 1], b.items[i] = b.items[i - 1];
    b.values[i] = value, b.items[i] = item;
}

/* A block is read only if its bound says that it can hold a better word, so most never are. */
static void offer_row(const NextWord *p, i64 row, Best best) {
    for (i64 i = 0; i < p->length; i++) offer(best, p->slots[row * p->length + i], p->words + i);
    for (i64 block = 0; block < blocks_of(p->words); block++) {
        const float bound = p->bounds ? p->bounds[block * p->bound_stride + row] : INFINITY;
        if (bound + p->shift[row] <= best.values[best.k - 1]) continue;
        for (i64 w = block * BLOCK; w < least((block + 1) * BLOCK, p->words); w++)
            offer(best, p->logits[row * p->row_stride + w * p->word_stride] + p->shift[row], w);
    }
}

/* One task for each row. */
static int top(const void *arguments, i64 row) {
    const Top *call = arguments;
    const i64 k = call->k;
    offer_row(&call->p_attn, row, none_yet(k, call->best + row * k, call->columns + row * k));
    return 0;
}

/* One task for each article's beam. */
static int select_beams(const void *arguments, i64 group) {
    const Select *call = arguments;
    const i64 beam = call->beam, k = beam + 1, first = group * 2 * beam;
    float log_probs[beam * k], totals[2 * beam], *beam_totals = call->totals + group * beam;
    i64 columns[beam * k], places[2 * beam];
    const Best candidates = none_yet(2 * beam, totals, places);
    for (i64 i = 0, row = group * beam; i < beam; i++, row++) {
        const Best own = none_yet(k, log_probs + i * k, columns + i * k);
        if (!call->is_forced[row]) offer_row(&call->p_attn, row, own);
        if (own.values[0] == -INFINITY) offer(own, call->end_log_prob[row], call->controls[4 * row + 2]);
        for (i64 j = i * k; j < (i + 1) * k; j++) offer(candidates, beam_totals[i] + log_probs[j], j);
    }
    const Best kept = none_yet(beam, beam_totals, call->kept + group * beam);
    for (i64 i = 0; i < 2 * beam; i++) {
        const i64 row = call->rows[first + i] = group * beam + places[i] / k;
        const int ends = (call->columns[first + i] = columns[places[i]]) == call->controls[4 * row + 2];
        call->log_probs[first + i] = log_probs[places[i]];
        call->is_final[first + i] = ends && totals[i] > -INFINITY && i < beam && call->wanted[group] > 0;
        call->wanted[group] -= call->is_final[first + i];
        if (!ends) offer(kept, totals[i], i);
    }
    for (i64 i = 0; i < beam; i++) kept.items[i] += first;
    call->is_open[group] = call->wanted[group] > 0 && beam_totals[0] > -INFINITY;
    return 0;
}
