/* One step of attention with coverage, and its backward pass. */

typedef struct {
    const float *keys;   /* [articles, length, width] */
    const float *states; /* [articles, length, state_width] */
    const float *w_c, *v;
    const i64 *lengths;
    i64 articles, length, width, state_width;
} Memory;

typedef struct {
    Memory memory;
    i64 rows;
    const i64 *article;
    const float *query;
    const float *coverage; /* NULL without coverage */
    float *attention;
} Look;

typedef struct {
    Look look;
    float *log_attention, *context;
} Attend;

typedef struct {
    Look look;
    const float *d_attention, *d_log_attention, *d_context;
    float *d_query, *d_coverage;  /* zero on entry */
    float *d_keys, *d_w_c, *d_v;  /* running sums; the last two are [articles, width] */
} AttendBackward;

/* One task for each row. */
INLINE int attend(const Attend *call, i64 row) {
    const Look *look = &call->look;
    const Memory *m = &look->memory;
    const i64 article = look->article[row], n = m->lengths[article];
    const i64 width = m->width, state_width = m->state_width;
    const float *query = look->query + row * width, *w_c = m->w_c, *v = m->v;
    float *a = look->attention + row * m->length, *e = call->log_attention + row * m->length;

    for (i64 i = 0; i < n; i++) {
        const float *key = m->keys + (article * m->length + i) * width;
        const float cov = look->coverage ? look->coverage[row * m->length + i] : 0;
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (i64 j = 0; j < width; j++) sum += v[j] * fast_tanh(key[j] + query[j] + cov * w_c[j]);
        e[i] = sum;
    }

    const float largest = largest_of(e, n);
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (i64 i = 0; i < n; i++) total += a[i] = fast_exp(e[i] - largest);
    const float log_total = logf(total);
    for (i64 i = 0; i < n; i++) a[i] /= total, e[i] = (e[i] - largest) - log_total;
    for (i64 i = n; i < m->length; i++) a[i] = 0, e[i] = LOG_ZERO;

    float *context = call->context + row * state_width;
    memset(context, 0, state_width * sizeof(float));
    const float *h = m->states + article * m->length * state_width;
    i64 i = 0;
    for (; i + 4 <= n; i += 4, h += 4 * state_width) {
        const float a0 = a[i], a1 = a[i + 1], a2 = a[i + 2], a3 = a[i + 3];
#pragma omp simd
        for (i64 j = 0; j < state_width; j++)
            context[j] += a0 * h[j] + a1 * h[j + state_width] + a2 * h[j + 2 * state_width] +
                          a3 * h[j + 3 * state_width];
    }
    for (; i < n; i++, h += state_width)
        for (i64 j = 0; j < state_width; j++) context[j] += a[i] * h[j];
    return 0;
}

INLINE void attend_backward_row(const AttendBackward *call, i64 article, i64 row) {
    const Look *look = &call->look;
    const Memory *m = &look->memory;
    const i64 n = m->lengths[article], width = m->width, at = row * m->length;
    const float *a = look->attention + at, *d_context = call->d_context + row * m->state_width;

    /* Until position i is done, d_coverage[i] holds the gradient of log a_i. */
    float *d_coverage = call->d_coverage + at, total = 0;
    for (i64 i = 0; i < n; i++) {
        const float *h = m->states + (article * m->length + i) * m->state_width;
        const float d_a = call->d_attention[at + i] + dot(h, d_context, m->state_width);
        total += d_coverage[i] = a[i] * d_a + call->d_log_attention[at + i];
    }

    const float *query = look->query + row * width, *w_c = m->w_c, *v = m->v;
    float *d_query = call->d_query + row * width;
    float *d_w_c = call->d_w_c + article * width, *d_v = call->d_v + article * width;
    for (i64 i = 0; i < n; i++) {
        const float *key = m->keys + (article * m->length + i) * width;
        float *d_key = call->d_keys + (article * m->length + i) * width;
        const float cov = look->coverage ? look->coverage[at + i] : 0;
        const float d_e = d_coverage[i] - a[i] * total;
        float d_cov = 0;
#pragma omp simd reduction(+ : d_cov)
        for (i64 j = 0; j < width; j++) {
            const float t = fast_tanh(key[j] + query[j] + cov * w_c[j]);
            const float d_feature = d_e * v[j] * (1 - t * t);
            d_cov += d_feature * w_c[j];
            d_key[j] += d_feature;
            d_query[j] += d_feature;
            d_w_c[j] += d_feature * cov;
            d_v[j] += d_e * t;
        }
        d_coverage[i] = d_cov;
    }
}

/* One task for each article, since all its rows add to the same keys' gradient. */
INLINE int attend_backward(const AttendBackward *call, i64 article) {
    for (i64 row = 0; row < call->look.rows; row++)
        if (call->look.article[row] == article) attend_backward_row(call, article, row);
    return 0;
}
