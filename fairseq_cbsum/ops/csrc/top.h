/* A row's best words, from an upper bound on each block of words. The blocks are searched from the
 * highest bound down, until no other can hold a better word, so most are never read. */

/* One task for each row. */
static int top(const void *arguments, i64 row) {
    const Top *call = arguments;
    const i64 blocks = (call->words + call->block - 1) / call->block, k = call->k;
    float *best = call->best + row * k, *bounds = malloc(blocks * sizeof(float));
    i64 *columns = call->columns + row * k;
    if (!bounds) return 1;
    for (i64 b = 0; b < blocks; b++) bounds[b] = call->bounds[b * call->stride + row];
    for (i64 i = 0; i < k; i++) best[i] = -INFINITY, columns[i] = 0;

    for (;;) {
        i64 next = -1;
        float highest = best[k - 1];
        for (i64 b = 0; b < blocks; b++)
            if (bounds[b] > highest) highest = bounds[b], next = b;
        if (next < 0) break;
        bounds[next] = -INFINITY;
        for (i64 w = next * call->block; w < least((next + 1) * call->block, call->words); w++) {
            const float value = call->values[w * call->stride + row];
            if (!(value > best[k - 1])) continue;
            i64 i = k - 1;
            for (; i && value > best[i - 1]; i--) best[i] = best[i - 1], columns[i] = columns[i - 1];
            best[i] = value, columns[i] = w;
        }
    }
    free(bounds);
    return 0;
}
