/* Each kernel's arguments. Python fills a struct as an array of 64-bit fields. */
#ifndef CBSUM_CALLS_H
#define CBSUM_CALLS_H

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

typedef int64_t i64;
_Static_assert(sizeof(void *) == sizeof(i64), "the kernels need a 64-bit platform");

/* A "packed" [k, n] matrix is stored as [ceil(n / panel), k, panel], filled up with zeros. */

/* The pointer decoder's recurrence. Its rows are sorted from the longest to the shortest. A tensor
 * with an entry for each word lists those of step 0, then those of step 1, and so on. */
typedef struct {
    i64 rows, steps, parts, layers, embed, hidden, length, width, state_width, uses_coverage;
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
    float *d_keys, *d_w_c, *d_v;
} DecoderBackward;

typedef struct {
    const float *weight; /* [words, width] */
    i64 words, width, block, panels;
    /* The entry of word w of a block and row r of a panel is at
     * block * block_stride + panel * panel_stride + w * word_stride + r. */
    float *table;
    i64 block_stride, panel_stride, word_stride;
} Vocabulary;

typedef struct {
    Vocabulary vocabulary;
    const float *bias;
    const float *features; /* packed [width, rows] */
    i64 keep_exponentials; /* whether the table gets exp(logit - largest), or the logits */
    float *largest, *sum;  /* [blocks, panels * panel], over each block's words */
} Logits;

typedef struct {
    Vocabulary vocabulary;
    const float *scale;    /* [blocks, panels * panel]; the logits' gradient is table * scale */
    const float *features; /* packed [panels * panel, width] */
    i64 parts, accumulate; /* whether d_weight and d_bias are added to, or set */
    float *d_weight, *d_bias;
    float *d_features; /* `parts` times packed [width, rows], zero on entry */
} LogitsBackward;

typedef struct {
    const float *values; /* [words, stride], of which the first `rows` columns count */
    const float *bounds; /* [blocks, stride] */
    i64 words, block, stride, rows, k;
    float *best; /* [rows, k] */
    i64 *columns;
} Top;

typedef struct {
    i64 directions, groups, batch, length, inputs, hidden;
    const i64 *lengths, *order; /* `order` lists the rows from the longest to the shortest */
    const float *h, *c;         /* [batch, hidden], the first state of each direction */
    /* [directions, batch, length, ...]: kept for the backward pass, or else NULL */
    float *gates, *cells;
} Sequences;

typedef struct {
    Sequences sequences;
    const float *x;      /* [batch, length, inputs] */
    const float *weight; /* for each direction, packed [inputs + hidden, 4 * hidden] */
    const float *bias;   /* [directions, 4 * hidden] */
    float *read;         /* [directions, batch, length, inputs + hidden], or NULL */
    float *states;       /* [batch, length, directions * hidden] */
    float *last_h, *last_c; /* [batch, directions * hidden] */
} Lstm;

typedef struct {
    Sequences sequences;
    const float *weight; /* for each direction, packed [4 * hidden, inputs + hidden] */
    const float *d_states;
    float *d_h, *d_c;     /* [batch, directions * hidden]: of the last state, then of the first */
    float *d_gates, *d_x; /* [directions, batch, length, ...] */
} LstmBackward;

/* One piece of a kernel's work. Pieces write to separate memory, so a result does not depend on
 * which thread takes which. Returns 0, or 1 if memory ran out. */
typedef int (*Task)(const void *call, i64 index);

typedef struct {
    int panel;
    Task decoder, decoder_backward, logits, logits_backward, lstm, lstm_backward, top;
} Kernels;

extern const Kernels baseline_kernels, avx2_kernels, avx512_kernels;

#endif
