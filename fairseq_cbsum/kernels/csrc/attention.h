/* One step of attention with coverage, and its backward pass, which computes the tanh again. */

#define LOG_ZERO -1e30f
/* Positions that are handled together, so that they share the loads of the query and weights. */
#define TOGETHER 4
#define EACH_POSITION(p, count) _Pragma("GCC unroll 4") for (int p = 0; p < (count); p++)
#define IN_GROUPS(i, n, function, ...)                                                  \
    do {                                                                                \
        i64 i = 0;                                                                      \
        for (; i + TOGETHER <= (n); i += TOGETHER) function(TOGETHER, i, __VA_ARGS__);  \
        for (; i < (n); i++) function(1, i, __VA_ARGS__);                               \
    } while (0)

/* One row's view of its article at one step. */
typedef struct {
    const float *keys, *states, *query, *coverage, *w_c, *v;
    i64 positions, length, width, state_width; /* `length` is `positions` with the padding */
    float *attention, *log_attention, *context;
} Row;

INLINE void score(int count, i64 i, Row r, float *e) {
    Vector sum[TOGETHER] = {0};
    float cov[TOGETHER];
    EACH_POSITION(p, count) cov[p] = r.coverage[i + p];
    EACH_VECTOR(j, m, r.width, {
        const Vector query = load(r.query + j, m), w_c = load(r.w_c + j, m), v = load(r.v + j, m);
        EACH_POSITION(p, count) {
            const float *key = r.keys + (i + p) * r.width + j;
            __builtin_prefetch(key + TOGETHER * r.width);
            sum[p] += v * tanh_of(load(key, m) + (query + cov[p] * w_c));
        }
    });
    EACH_POSITION(p, count) e[i + p] = sum_lanes(sum[p]);
}

INLINE void add_states(int count, i64 i, Row r, const float *a, float *context) {
    float weight[TOGETHER];
    EACH_POSITION(p, count) weight[p] = a[i + p];
    EACH_VECTOR(j, m, r.state_width, {
        Vector sum = load(context + j, m);
        EACH_POSITION(p, count) {
            const float *h = r.states + (i + p) * r.state_width + j;
            __builtin_prefetch(h + TOGETHER * r.state_width);
            sum += weight[p] * load(h, m);
        }
        store(context + j, m, sum);
    });
}

/* Turns the first n of `length` scores e into their log-softmax, and a into their softmax. */
INLINE void normalise(float *e, float *a, i64 n, i64 length) {
    Vector most = splat(-INFINITY), sum = {0};
    EACH_VECTOR(i, m, n, most = VECTOR_MAX(load_or(e + i, m, -INFINITY), most););
    const float largest = largest_lane(most);
    EACH_VECTOR(i, m, n, {
        const Vector power = exp_of(load_or(e + i, m, -INFINITY) - largest);
        store(a + i, m, power);
        sum += power;
    });
    const float total = sum_lanes(sum), log_total = logf(total);
    for (i64 i = 0; i < n; i++) a[i] /= total, e[i] = (e[i] - largest) - log_total;
    for (i64 i = n; i < length; i++) a[i] = 0, e[i] = LOG_ZERO;
}

INLINE void score_rows(int count, i64 i, const Row *rows, i64 group) {
    for (i64 k = 0; k < group; k++) score(count, i, rows[k], rows[k].log_attention);
}

INLINE void add_states_to_rows(int count, i64 i, const Row *rows, i64 group) {
    for (i64 k = 0; k < group; k++) add_states(count, i, rows[k], rows[k].attention, rows[k].context);
}

/* For a `group` of rows with the same article, which read each position while it is in the cache. */
static void attend(const Row *rows, i64 group) {
    IN_GROUPS(i, rows->positions, score_rows, rows, group);
    for (const Row *r = rows; r < rows + group; r++) {
        normalise(r->log_attention, r->attention, r->positions, r->length);
        memset(r->context, 0, r->state_width * sizeof(float));
    }
    IN_GROUPS(i, rows->positions, add_states_to_rows, rows, group);
}

INLINE void dot_states(int count, i64 i, Row r, const float *d_context, float *d_a) {
    Vector sum[TOGETHER] = {0};
    EACH_VECTOR(j, m, r.state_width, {
        const Vector d = load(d_context + j, m);
        EACH_POSITION(p, count) {
            const float *h = r.states + (i + p) * r.state_width + j;
            __builtin_prefetch(h + TOGETHER * r.state_width);
            sum[p] += d * load(h, m);
        }
    });
    EACH_POSITION(p, count) d_a[i + p] += sum_lanes(sum[p]);
}

typedef struct {
    float *keys, *query, *w_c, *v;
    float *coverage; /* on entry, the gradient of the scores */
} Gradients;

INLINE void score_backward(int count, i64 i, Row r, Gradients d) {
    Vector d_cov[TOGETHER] = {0};
    float cov[TOGETHER], d_e[TOGETHER];
    EACH_POSITION(p, count) cov[p] = r.coverage[i + p], d_e[p] = d.coverage[i + p];
    EACH_VECTOR(j, m, r.width, {
        const Vector query = load(r.query + j, m), w_c = load(r.w_c + j, m), v = load(r.v + j, m);
        Vector d_query = load(d.query + j, m), d_w_c = load(d.w_c + j, m), d_v = load(d.v + j, m);
        Vector t[TOGETHER];
        EACH_POSITION(p, count) {
            const i64 at = (i + p) * r.width + j;
            __builtin_prefetch(r.keys + at + TOGETHER * r.width);
            __builtin_prefetch(d.keys + at + TOGETHER * r.width);
            t[p] = tanh_of(load(r.keys + at, m) + (query + cov[p] * w_c));
        }
        EACH_POSITION(p, count) {
            const Vector d_feature = d_e[p] * (v - v * t[p] * t[p]);
            add_to(d.keys + (i + p) * r.width + j, m, d_feature);
            d_cov[p] += d_feature * w_c;
            d_query += d_feature;
            d_w_c += cov[p] * d_feature;
            d_v += d_e[p] * t[p];
        }
        store(d.query + j, m, d_query), store(d.w_c + j, m, d_w_c), store(d.v + j, m, d_v);
    });
    EACH_POSITION(p, count) d.coverage[i + p] = sum_lanes(d_cov[p]);
}

/* On entry d.coverage holds the attention's gradient, but for what comes through the context. */
static void attend_backward(Row r, const float *d_log_attention, const float *d_context, Gradients d) {
    float *d_e = d.coverage;
    Vector sum = {0};
    IN_GROUPS(i, r.positions, dot_states, r, d_context, d_e);
    EACH_VECTOR(i, m, r.positions, {
        const Vector d_log = load(r.attention + i, m) * load(d_e + i, m) + load(d_log_attention + i, m);
        store(d_e + i, m, d_log), sum += d_log;
    });
    const float total = sum_lanes(sum);
    for (i64 i = 0; i < r.positions; i++) d_e[i] -= r.attention[i] * total;
    IN_GROUPS(i, r.positions, score_backward, r, d);
}
