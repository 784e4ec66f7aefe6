/* A few rows times a matrix that is packed beforehand. A BLAS library packs it at every call,
 * which is most of the work when each decoder step multiplies by the same weights. */

/* One task for each part of the columns. */
static int multiply(const void *arguments, i64 part) {
    const Multiply *call = arguments;
    const i64 panels = (call->columns + PANEL - 1) / PANEL, depth = call->depth;
    const i64 begin = panels * part / call->parts * PANEL;
    const i64 end = least(call->columns, panels * (part + 1) / call->parts * PANEL);
    product(call->rows, depth, end - begin, call->a, call->b + begin * depth, call->c + begin,
            call->columns);
    for (i64 i = 0; call->bias && i < call->rows; i++)
        for (i64 j = begin; j < end; j++) call->c[i * call->columns + j] += call->bias[j];
    return 0;
}
