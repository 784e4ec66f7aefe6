/* The core of every matrix product here: a tile of up to TILE x PANEL sums, kept in registers.
 * The left operand is read in place, one unit at a time; the right one is packed. */

#define TILE (LANES == 16 ? 8 : 6) /* AVX-512 has twice the registers. */
#define PANEL (2 * LANES)
#define EACH_ROW(i, rows) _Pragma("GCC unroll 8") for (int i = 0; i < (rows); i++)

/* Runs the body with `name` as a compile-time constant equal to `rows`, from 1 to TILE.
 * The last two cases are reached only if TILE is 8. */
#define WITH_ROWS(name, rows, ...)                              \
    switch (least(rows, TILE)) {                                \
        case 1: { enum { name = 1 }; __VA_ARGS__ } break;       \
        case 2: { enum { name = 2 }; __VA_ARGS__ } break;       \
        case 3: { enum { name = 3 }; __VA_ARGS__ } break;       \
        case 4: { enum { name = 4 }; __VA_ARGS__ } break;       \
        case 5: { enum { name = 5 }; __VA_ARGS__ } break;       \
        case 6: { enum { name = 6 }; __VA_ARGS__ } break;       \
        case 7: { enum { name = TILE - 1 }; __VA_ARGS__ } break; \
        default: { enum { name = TILE }; __VA_ARGS__ }          \
    }

/* Unit k of row i is at a[i * row + k * step]. k may run through several spans, `span` units
 * apart. A span whose entry in `tiles` is negative is only in the right operand, and is skipped. */
typedef struct {
    const float *a;
    i64 row, step, depth, spans, span;
    const i64 *tiles;
} Left;

/* The sums of BYTES are Integers. */
INLINE Vector multiply_add(int kind, Vector sum, const float *a, Vector b) {
    uint32_t unit;
    memcpy(&unit, a, sizeof unit);
    const Vector each = (Vector)(unit + (Bits){0});
#ifdef DOT_HALVES
    if (kind == HALVES) DOT_HALVES(sum, each, b);
#endif
#ifdef DOT_BYTES
    if (kind == BYTES) DOT_BYTES(sum, each, b);
#endif
    return kind == FLOATS ? sum + splat(*a) * b : ((void)each, sum);
}

INLINE void tile_of(int kind, int rows, Left left, const float *b, float *c, i64 c_row, int accumulate) {
    Vector low[TILE] = {0}, high[TILE] = {0};
    for (i64 s = 0; s < left.spans; s++, b += left.depth * PANEL) {
        if (left.tiles && left.tiles[s] < 0) continue;
        const float *a = left.a;
        _Pragma("GCC unroll 2")
        for (i64 k = 0; k < left.depth; k++, a += left.step) {
            const Vector b_low = load(b + k * PANEL, LANES), b_high = load(b + k * PANEL + LANES, LANES);
            /* A few rows use the weights up faster than the CPU would fetch them by itself. */
            EACH_LINE(j, PANEL) __builtin_prefetch(b + (k + 64) * PANEL + j);
            EACH_ROW(i, rows) {
                low[i] = multiply_add(kind, low[i], a + i * left.row, b_low);
                high[i] = multiply_add(kind, high[i], a + i * left.row, b_high);
            }
        }
        left.a += left.span;
    }
    EACH_ROW(i, rows) {
        if (accumulate) {
            low[i] += load(c + i * c_row, LANES);
            high[i] += load(c + i * c_row + LANES, LANES);
        }
        store(c + i * c_row, LANES, low[i]);
        store(c + i * c_row + LANES, LANES, high[i]);
    }
}

/* c[i, j] (+)= sum over k of a(i, k) * b[k, j], for i < min(rows, TILE), j < min(columns, PANEL) */
static __attribute__((noinline)) void tile(i64 kind, i64 rows, Left left, const float *b, float *c,
                                           i64 c_row, i64 columns, int accumulate) {
    if (columns < PANEL) {
        float edge[TILE][PANEL];
        tile(kind, rows, left, b, edge[0], PANEL, PANEL, 0);
        for (i64 i = 0; i < least(rows, TILE); i++)
            (accumulate ? add : copy)(c + i * c_row, edge[i], columns);
        return;
    }
#define OF_KIND(name) \
    if (kind == name) WITH_ROWS(fixed, rows, tile_of(name, fixed, left, b, c, c_row, accumulate);)
    OF_KIND(FLOATS)
#ifdef DOT_HALVES
    OF_KIND(HALVES)
#endif
#ifdef DOT_BYTES
    OF_KIND(BYTES)
#endif
}

/* How many units hold `count` numbers. */
INLINE i64 units(i64 kind, i64 count) { return (count + kind - 1) / kind; }

INLINE i64 packed_size(i64 kind, i64 depth, i64 columns) {
    return (columns + PANEL - 1) / PANEL * PANEL * units(kind, depth);
}

/* Rounds n floats to bfloat16. It may do so in place. */
INLINE void to_halves(float *to, const float *row, i64 n) {
    typedef uint16_t Halves __attribute__((vector_size(LANES * sizeof(uint16_t))));
    EACH_VECTOR(j, m, n, {
        const Halves halves = __builtin_convertvector(half_of(load(row + j, m)), Halves);
        memcpy(to + j / 2, &halves, units(HALVES, m) * sizeof(float));
    });
}

/* Unit k of m neighbouring columns of a [depth, width] matrix of floats. */
INLINE Vector unit_of(i64 kind, const float *columns, i64 depth, i64 width, i64 k, i64 m) {
    if (kind == FLOATS) return load(columns + k * width, m);
    const Vector odd = 2 * k + 1 < depth ? load(columns + (2 * k + 1) * width, m) : splat(0);
    return (Vector)(half_of(load(columns + 2 * k * width, m)) | half_of(odd) << 16);
}

/* Copies n columns of such a matrix to [depth in units, step]. */
INLINE void copy_columns(i64 kind, const float *columns, i64 depth, i64 width, i64 n, float *to, i64 step) {
    for (i64 k = 0; k < units(kind, depth); k++)
        EACH_VECTOR(j, m, n, store(to + k * step + j, m, unit_of(kind, columns + j, depth, width, k, m)););
}

/* An odd number of the cache's lines that hold n floats. Rows that far apart do not evict each other. */
INLINE i64 spread(i64 n) { return ((n + 15) / 16 | 1) * 16; }

/* Turns the dense rows of a into units, in place. */
INLINE void rows_to_units(i64 kind, i64 rows, i64 depth, float *a) {
    for (i64 i = 0; kind == HALVES && i < rows; i++) to_halves(a + i * units(kind, depth), a + i * depth, depth);
}

/* The panel of `product` that starts at column j, for an `a` in units. */
INLINE void panel_of_product(i64 kind, i64 rows, i64 depth, i64 columns, i64 j, const float *a,
                             const float *b, float *c) {
    const i64 tiles = (rows + TILE - 1) / TILE, count = units(kind, depth);
    for (i64 t = 0; t < tiles; t++) {
        const i64 i = rows * t / tiles, end = rows * (t + 1) / tiles;
        const Left left = {a + i * count, count, 1, count, 1};
        tile(kind, end - i, left, b + j * count, c + i * columns + j, columns, columns - j, 0);
    }
}

/* c = a b, for a few dense rows of a and a packed b. Each panel of b is read from memory once.
 * With HALVES it spoils a. */
static void product(i64 kind, i64 rows, i64 depth, i64 columns, float *a, const float *b, float *c) {
    rows_to_units(kind, rows, depth, a);
    for (i64 j = 0; j < columns; j += PANEL) panel_of_product(kind, rows, depth, columns, j, a, b, c);
}
