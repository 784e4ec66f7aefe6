/* The normaliser of wide rows of logits, and their softmax in place. */

typedef struct {
    float *logits;
    i64 rows, width, normalise;
    float *log_sum;
} LogSumExp;

INLINE int log_sum_exp(const LogSumExp *call, i64 row) {
    const i64 n = call->width;
    float *x = call->logits + row * n, total = 0;
    const float largest = largest_of(x, n);
    if (call->normalise) {
#pragma omp simd reduction(+ : total)
        for (i64 i = 0; i < n; i++) total += x[i] = fast_exp(x[i] - largest);
        const float scale = 1 / total;
        for (i64 i = 0; i < n; i++) x[i] *= scale;
    } else {
#pragma omp simd reduction(+ : total)
        for (i64 i = 0; i < n; i++) total += fast_exp(x[i] - largest);
    }
    call->log_sum[row] = largest + logf(total);
    return 0;
}
