/* The core of every matrix product here: a tile of up to TILE x PANEL sums, kept in registers.
 * The left operand is read in place, one float at a time; the right one is packed. */

#define TILE 6
#define PANEL (2 * LANES)
#define EACH_ROW(i, rows) _Pragma("GCC unroll 6") for (int i = 0; i < (rows); i++)

/* Runs the body with `name` as a compile-time constant equal to `rows`, from 1 to TILE. */
#define WITH_ROWS(name, rows, ...)                           \
    switch (rows) {                                          \
        case 1: { enum { name = 1 }; __VA_ARGS__ } break;    \
        case 2: { enum { name = 2 }; __VA_ARGS__ } break;    \
        case 3: { enum { name = 3 }; __VA_ARGS__ } break;    \
        case 4: { enum { name = 4 }; __VA_ARGS__ } break;    \
        case 5: { enum { name = 5 }; __VA_ARGS__ } break;    \
        default: { enum { name = 6 }; __VA_ARGS__ }          \
    }

/* a(i, k) is at a[i * row + k * step]. k may run through several spans, `span` floats apart. */
typedef struct {
    const float *a;
    i64 row, step, depth, spans, span;
} Left;

INLINE void tile_of(int rows, Left left, const float *b, float *c, i64 c_row, i64 columns,
                    int accumulate) {
    Vector low[TILE] = {0}, high[TILE] = {0};
    for (i64 s = 0; s < left.spans; s++) {
        const float *a = left.a + s * left.span;
        _Pragma("GCC unroll 4")
        for (i64 k = 0; k < left.depth; k++, a += left.step, b += PANEL) {
            const Vector b_low = load(b, LANES), b_high = load(b + LANES, LANES);
            EACH_ROW(i, rows) {
                const Vector x = splat(a[i * left.row]);
                low[i] += x * b_low;
                high[i] += x * b_high;
            }
        }
    }
    float edge[TILE][PANEL];
    float *to = columns < PANEL ? edge[0] : c;
    const i64 to_row = columns < PANEL ? PANEL : c_row;
    EACH_ROW(i, rows) {
        if (accumulate && columns >= PANEL) {
            low[i] += load(to + i * to_row, LANES);
            high[i] += load(to + i * to_row + LANES, LANES);
        }
        store(to + i * to_row, LANES, low[i]);
        store(to + i * to_row + LANES, LANES, high[i]);
    }
    for (int i = 0; columns < PANEL && i < rows; i++)
        for (i64 j = 0; j < columns; j++)
            c[i * c_row + j] = edge[i][j] + (accumulate ? c[i * c_row + j] : 0);
}

/* c[i, j] (+)= sum over k of a(i, k) * b[k, j], for i < min(rows, TILE), j < min(columns, PANEL) */
static __attribute__((noinline)) void tile(i64 rows, Left left, const float *b, float *c,
                                           i64 c_row, i64 columns, int accumulate) {
    WITH_ROWS(fixed, rows, tile_of(fixed, left, b, c, c_row, columns, accumulate);)
}

INLINE i64 packed_size(i64 depth, i64 columns) {
    return (columns + PANEL - 1) / PANEL * PANEL * depth;
}

/* c = a b, for a few dense rows of a and a packed b. Each panel of b is read from memory once. */
static void product(i64 rows, i64 depth, i64 columns, const float *a, const float *b, float *c,
                    i64 c_row) {
    const i64 tiles = (rows + TILE - 1) / TILE;
    for (i64 j = 0; j < columns; j += PANEL)
        for (i64 t = 0; t < tiles; t++) {
            const i64 i = rows * t / tiles, end = rows * (t + 1) / tiles;
            const Left left = {a + i * depth, depth, 1, depth, 1, 0};
            tile(end - i, left, b + j * depth, c + i * c_row + j, c_row, columns - j, 0);
        }
}
