/* An LSTM cell of width H, for one row. The gates are in torch's order: in, forget, new, out. */

/* Turns the sums z into the gates. `c` may be the cell state `before`. */
INLINE void cell(i64 H, float *z, const float *bias, const float *before, float *c, float *h) {
    EACH_VECTOR(j, m, 2 * H, store(z + j, m, sigmoid_of(load(z + j, m) + load(bias + j, m))););
    EACH_VECTOR(j, m, H, {
        const Vector new = tanh_of(load(z + 2 * H + j, m) + load(bias + 2 * H + j, m));
        const Vector out = sigmoid_of(load(z + 3 * H + j, m) + load(bias + 3 * H + j, m));
        store(z + 2 * H + j, m, new), store(z + 3 * H + j, m, out);
        store(c + j, m, load(z + H + j, m) * load(before + j, m) + load(z + j, m) * new);
    });
    EACH_VECTOR(j, m, H, store(h + j, m, load(z + 3 * H + j, m) * tanh_of(load(c + j, m))););
}

/* Sets the sums' gradient d_z, and turns d_c into the gradient of the cell state `before`. */
INLINE void cell_backward(i64 H, const float *z, const float *before, const float *c,
                          const float *d_h, float *d_c, float *d_z) {
    EACH_VECTOR(j, m, H, {
        const Vector in = load(z + j, m), forget = load(z + H + j, m);
        const Vector new = load(z + 2 * H + j, m), out = load(z + 3 * H + j, m);
        const Vector t = tanh_of(load(c + j, m)), d_out = load(d_h + j, m);
        const Vector d_cell = load(d_c + j, m) + d_out * out * (1 - t * t);
        store(d_z + j, m, d_cell * new * in * (1 - in));
        store(d_z + H + j, m, d_cell * load(before + j, m) * forget * (1 - forget));
        store(d_z + 2 * H + j, m, d_cell * in * (1 - new * new));
        store(d_z + 3 * H + j, m, d_out * t * out * (1 - out));
        store(d_c + j, m, d_cell * forget);
    });
}
