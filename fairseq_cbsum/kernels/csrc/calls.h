/* Each kernel's arguments. Python fills a struct as an array of 64-bit fields. */
#ifndef CBSUM_CALLS_H
#define CBSUM_CALLS_H

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#if __GNUC__ >= 11 || __clang_major__ >= 10
#define HAS_AVX512_DOTS
#endif
#endif

typedef int64_t i64;
_Static_assert(sizeof(void *) == sizeof(i64), "the kernels need a 64-bit platform");

#define INLINE static inline __attribute__((always_inline))
INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }

/* The kinds of numbers in a product, by how many of them fill a "unit" of 32 bits: floats,
 * bfloat16, and bytes, which are signed on the left and unsigned on the right. */
enum { FLOATS = 1, HALVES = 2, BYTES = 4 };

/* A "packed" [k, n] matrix is stored as [ceil(n / panel), k in units, panel], filled up with zeros. */

typedef struct {
    i64 kind, rows, depth, columns, parts, is_transposed, accumulate;
    const float *a; /* [rows, depth], or transposed [depth, rows] */
    const float *b; /* [depth, columns] */
    float *c;       /* [rows, columns] */
} Matmul;

/* The pointer decoder's recurrence. Its rows are sorted from the longest to the shortest. A tensor
 * with an entry for each word lists those of step 0, then those of step 1, and so on. */
typedef struct {
    i64 kind, rows, steps, parts, layers, embed, hidden, length, width, state_width, uses_coverage;
    const i64 *starts;  /* [steps + 1], the first word of each step */
    const i64 *article; /* [rows] */
    const i64 *part;    /* [rows], the task that takes each; NULL shares out runs of rows */
    const float *keys;   /* [articles, length, width] */
    const float *states; /* [articles, length, state_width] */
    const i64 *lengths;
    const float *w_c, *v;
    /* [rows, ...], the state before step 0. h and c are [layers, hidden] for each row. */
    const float *first_h, *first_c, *first_context, *first_coverage;
    float *x, *h, *c, *context, *attention, *log_attention, *coverage; /* [words, ...] */
    float *gates, *query; /* [words, layers, 4 * hidden] and [words, width] */
} Recurrence;

typedef struct {
    Recurrence recurrence;
    const float *embedded;
    /* One after the other: the input layer, each LSTM layer and W_s, packed [inputs, outputs]. */
    const float *weight, *bias;
} Decoder;

typedef struct {
    Recurrence recurrence;
    const float *weight; /* the same layers from the last to the first, packed [outputs, inputs] */
    /* d_x and d_context gain what reaches them from later steps. */
    float *d_x;
    const float *d_h, *d_c;
    float *d_context;
    const float *d_attention, *d_log_attention, *d_coverage;
    float *d_embedded, *d_gates;
    /* Zero on entry. d_w_c and d_v are [parts, width]. */
    float *d_query, *d_first_h, *d_first_c, *d_first_context, *d_first_coverage;
    float *d_keys, *d_states, *d_w_c, *d_v;
} DecoderBackward;

/* The words whose weights and logits stay in the cache at one time. */
#define BLOCK 192
INLINE i64 blocks_of(i64 words) { return (words + BLOCK - 1) / BLOCK; }

/* A "tile" is a block of words for a panel of rows. */
typedef struct {
    const float *weight; /* [words, width] */
    i64 kind, words, width, panels;
    /* [blocks, panels], each tile's number in the table, in rising order; -1 skips the tile */
    const i64 *tiles;
    /* With `tiles`, exp(logit - largest) as [tiles, BLOCK, panel]. Else NULL, or the logits as
     * [words, count]. */
    float *table;
} Vocabulary;

typedef struct {
    Vocabulary vocabulary;
    const float *bias;
    const float *features; /* packed [width, rows] */
    i64 count;             /* the rows, filled up to whole vectors, or with `tiles` to whole panels */
    float *largest, *sum;  /* [blocks, count], over each block's words */
} Logits;

typedef struct {
    Vocabulary vocabulary;
    const float *scale;    /* [blocks, panels * panel]; the logits' gradient is table * scale */
    const float *features; /* packed [panels * panel, width] */
    i64 parts, accumulate; /* whether d_weight and d_bias are added to, or set */
    float *d_weight, *d_bias;
    float *d_features; /* `parts` times packed [width, rows] in floats, zero on entry */
} LogitsBackward;

/* A word's weights less the centre are about its scale times its bytes, which have an offset. */
typedef struct {
    const float *weight, *centre; /* [words, width] and [width] */
    i64 words, width;
    float *bytes, *scale; /* packed [width, words], and [words], both filled up to whole blocks */
} Quantized;

typedef struct {
    Quantized layer;
    const float *bias, *features; /* filled up to whole blocks with -inf, and [rows, width] */
    i64 rows, count;
    float *room;          /* [rows, 3 + width in units] */
    float *largest, *sum; /* [blocks, count] */
    /* NULL, or the logits as [rows, blocks * BLOCK] and their logsumexp, rescored */
    float *table, *log_sum;
} Screen;

/* A row's logsumexp, from its blocks' largest logits and sums. */
static inline float log_sum_of(const Screen *s, i64 words, i64 row) {
    float largest = -INFINITY, sum = 0;
    const i64 end = blocks_of(words) * s->count;
    for (i64 at = row; at < end; at += s->count)
        largest = s->largest[at] > largest ? s->largest[at] : largest;
    for (i64 at = row; at < end; at += s->count) sum += s->sum[at] * expf(s->largest[at] - largest);
    return largest + logf(sum);
}

/* The calls of a search have the names and shapes of nn's NextWord, Constraints and Beams. */
typedef struct {
    i64 rows, words, length, row_stride, word_stride;
    float *logits, *shift, *slots;
    const float *bounds; /* [blocks, bound_stride], or NULL */
    i64 bound_stride;
} NextWord;

typedef struct {
    NextWord p_attn;
    const float *log_sum, *attention, *gate_logit;
    const i64 *first;
    const uint8_t *is_slot;
    const i64 *ids;
} Mix;

typedef struct {
    NextWord p_attn;
    const i64 *controls, *limits, *written;
    i64 length, may_end, ngram;
    const float *unk_penalty;
    uint8_t *is_forced;
    float *end_log_prob;
} Constrain;

typedef struct {
    NextWord p_attn;
    i64 k;
    float *best;
    i64 *columns;
} Top;

typedef struct {
    NextWord p_attn;
    const uint8_t *is_forced;
    const float *end_log_prob;
    const i64 *controls;
    i64 beam;
    float *totals;
    i64 *wanted, *rows, *columns;
    float *log_probs;
    uint8_t *is_final;
    i64 *kept;
    uint8_t *is_open;
} Select;

/* The features and the gate's logit, after one step of a recurrence. */
typedef struct {
    const Recurrence *step;
    i64 width;
    const float *weight, *bias, *gate_weight, *gate_bias; /* `weight` is packed [inputs, width] */
    float *inputs, *features; /* [rows, hidden + state_width] and [rows, width] */
    float *packed;            /* the features again, packed [width, rows] */
    float *gate_logit;
} Readout;

/* The rows of the decoder are one article's beam. It has one step, and no room for results. */
typedef struct {
    Decoder decoder;
    i64 embedded_words, words, width;
    const float *embedding, *output_weight, *output_bias, *gate_weight, *gate_bias;
    const float *vocabulary_weight, *vocabulary_bias;
    Quantized shortlist; /* or all zero */
    const float *shortlist_bias;
    const i64 *article, *first; /* these four are nn's OovMap */
    const uint8_t *is_slot;
    const i64 *ids, *controls, *limits;
    i64 steps, min_len, ngram;
    const float *penalties;  /* for <unk>, and for a splice */
    const uint8_t *openings; /* NULL without a splice penalty */
    const i64 *stops;
    i64 stop_count;
    float *totals;
    i64 *wanted;
    /* [rows, steps] and [rows], in the order in which the summaries end; the rest is left alone */
    i64 *found_words;
    float *found_log_probs;
    i64 *found_lengths;
} BeamSearch;

typedef struct {
    i64 kind, directions, groups, batch, length, inputs, hidden;
    const i64 *lengths, *order; /* `order` lists the rows from the longest to the shortest */
    const float *h, *c;         /* [batch, hidden], the first state of each direction */
    const float *x;             /* [batch, length, inputs] */
    float *states;              /* [batch, length, directions * hidden] */
    float *gates, *cells;       /* [directions, batch, length, ...] for the backward pass, or NULL */
} Sequences;

typedef struct {
    Sequences sequences;
    const float *weight; /* for each direction, packed [inputs + hidden, 4 * hidden] */
    const float *bias;   /* [directions, 4 * hidden] */
    float *last_h, *last_c; /* [batch, directions * hidden] */
} Lstm;

typedef struct {
    Sequences sequences;
    const float *weight; /* for each direction, packed [4 * hidden, inputs + hidden] */
    const float *d_states;
    float *d_h, *d_c; /* [batch, directions * hidden]: of the last state, then of the first */
    float *d_x;       /* [directions, batch, length, inputs] */
    /* [groups, directions, 4 * hidden, inputs + hidden] and [groups, directions, 4 * hidden], zero on entry */
    float *d_weight, *d_bias;
} LstmBackward;

/* One piece of a kernel's work. Pieces write to separate memory, so a result does not depend on
 * which thread takes which. Returns 0, or 1 if memory ran out. */
typedef int (*Task)(const void *call, i64 index);

typedef struct {
    int panel;
    Task decoder, decoder_backward, logits, logits_backward, lstm, lstm_backward;
    Task quantize, quantize_row, screen, rescore, readout, matmul;
} Kernels;

extern const Kernels baseline_kernels, avx2_kernels, avx512_kernels;

#endif
