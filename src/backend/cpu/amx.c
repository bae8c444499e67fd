// Products of many rows on AMX tiles. All else is AVX-512's, and so is every bit of the result.
//
// Tiles add up 64 columns at a time and cannot stop to apply a group's multiplier. So each level is
// multiplied beforehand, and that wider weight is split into two planes of bytes. The planes' sums over a
// span then combine into the very integer that the vector kernel finds.
#include "backend/cpu/kernels.h"

#ifdef __x86_64__

#include "backend/cpu/vector/avx512.h"

#include "backend/cpu/vector/grids.h"

enum {
    AMX_ROWS = 16,  // of any tile
    AMX_BYTES = 64, // in a row of any tile
    UNIT_ROWS = 2 * AMX_ROWS,
    SPAN_STEPS = LONG_SPAN / AMX_BYTES,
    RECORDS_IN_CACHE = 1400 << 10, // every core that has AMX has 2 MiB of its own
};

typedef struct TileShapes {
    uint8_t palette;
    uint8_t reserved[15];
    uint16_t bytes[16];
    uint8_t rows[16];
} TileShapes;

// A block's weights with their multipliers applied: low + (high << plane_shift), as [step][quad].
typedef struct Planes {
    Words low[SPAN_STEPS][AMX_ROWS];
    Words high[SPAN_STEPS][AMX_ROWS];
} Planes;

// One block times two tiles of rows. It is finished on the vector units while the tiles work on the next.
typedef struct Unit {
    Ints low[UNIT_ROWS];
    Ints high[UNIT_ROWS];
    const uint8_t *block;
    const uint8_t *records;
    Floats *sums;
    int row_count;
} Unit;

// GCC's tile instructions do not say that they touch memory.
INLINE void order_memory(void) {
    __asm__ volatile("" ::: "memory");
}

// ---- Planes ----

// Types with an offset have codes of up to 5 bits and multipliers of up to 6, all unsigned. A code times
// half of a multiplier's bits fits a byte. For the others, the high plane is the product's signed high byte.
INLINE int plane_shift(Packing packing) {
    return packing.has_offset ? 3 : 8;
}

INLINE void split_quad(Words codes, Pairs multipliers, Packing packing, Words *low, Words *high) {
    if (packing.has_offset) {
        *low = (Words)_mm512_mullo_epi16((__m512i)codes, (__m512i)(multipliers & 7));
        *high = (Words)_mm512_mullo_epi16((__m512i)codes, (__m512i)(multipliers >> 3));
        return;
    }
    const __mmask64 odd_bytes = 0xaaaaaaaaaaaaaaaa;
    __m512i even = (__m512i)(((Pairs)(codes & 0x00ff00ff) - (int16_t)bias_of(packing)) * multipliers);
    __m512i odd =
        (__m512i)(((Pairs)_mm512_srli_epi16((__m512i)codes, 8) - (int16_t)bias_of(packing)) * multipliers);
    *low = (Words)_mm512_mask_blend_epi8(odd_bytes, even, _mm512_slli_epi16(odd, 8));
    *high = (Words)_mm512_mask_blend_epi8(odd_bytes, _mm512_srli_epi16(even, 8), odd);
}

INLINE void split_block(const uint8_t *block, const int8_t *levels, Packing packing, Planes *planes) {
    prefetch(block + block_size(packing) * LANES, block_codes(packing) * LANES);
    ROLLED
    for (size_t step = 0; step < SPAN_STEPS; step++) {
        UNROLLED
        for (int quad = 0; quad < AMX_ROWS; quad++) {
            size_t chunk = 2 * step + (size_t)quad / CHUNK_QUADS;
            const uint8_t *words = chunk_words(block, packing, chunk);
            if (quad % CHUNK_QUADS == 0) {
                prefetch(words + block_size(packing) * LANES, (size_t)packing.bits * sizeof(Words));
            }
            Words pairs = (Words)load_multipliers(block, packing, packing.group == 16 ? chunk : step);
            Words half = 4 * quad / packing.group % 2 == 0 ? pairs & 0xffff : pairs >> 16;
            split_quad(load_quad(words, packing, quad % CHUNK_QUADS, levels), (Pairs)(half | half << 16),
                       packing, &planes->low[step][quad], &planes->high[step][quad]);
        }
    }
    order_memory();
}

// ---- Units ----

// Tiles 0 to 3 hold sums, 4 and 5 inputs, 6 the low plane and 7 the high.
INLINE void multiply_step(const Planes *planes, const uint8_t *records, size_t step, bool both,
                          Packing packing) {
    size_t stride = record_size(packing);
    _tile_stream_loadd(4, records + step * AMX_BYTES, stride);
    _tile_loadd(6, planes->low[step], AMX_BYTES);
    _tile_dpbsud(0, 4, 6);
    _tile_loadd(7, planes->high[step], AMX_BYTES);
    if (packing.has_offset) {
        _tile_dpbsud(1, 4, 7);
    } else {
        _tile_dpbssd(1, 4, 7);
    }
    if (both) {
        _tile_stream_loadd(5, records + AMX_ROWS * stride + step * AMX_BYTES, stride);
        _tile_dpbsud(2, 5, 6);
        if (packing.has_offset) {
            _tile_dpbsud(3, 5, 7);
        } else {
            _tile_dpbssd(3, 5, 7);
        }
    }
}

INLINE void finish_rows(const Unit *unit, const Scaling *scaling, size_t first, size_t count,
                        Packing packing) {
    Floats *sums = unit->sums;
    const uint8_t *records = unit->records;
    UNROLLED
    for (size_t row = first; row < first + count; row++) {
        Ints totals = unit->low[row] + (Ints)((Words)unit->high[row] << plane_shift(packing));
        const Summary *summary = (const Summary *)(records + row * record_size(packing) + LONG_SPAN);
        sums[row] = add_span(sums[row], totals, scaling, summary, packing);
    }
}

// Runs the tiles for `row_count` rows, and meanwhile finishes the unit before. Either may have no rows.
INLINE void run_unit(Unit *unit, const Planes *planes, const uint8_t *records, int row_count,
                     Packing packing) {
    Scaling scaling;
    load_scaling(unit->block, packing, &scaling);
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    ROLLED
    for (size_t step = 0; step < SPAN_STEPS; step++) {
        if (row_count > 0) {
            multiply_step(planes, records, step, row_count > AMX_ROWS, packing);
        }
        size_t share = UNIT_ROWS / SPAN_STEPS;
        if (step * share < (size_t)unit->row_count) {
            finish_rows(unit, &scaling, step * share, share, packing);
        }
    }
    order_memory();
    _tile_stored(0, unit->low, AMX_BYTES);
    _tile_stored(1, unit->high, AMX_BYTES);
    if (row_count > AMX_ROWS) {
        _tile_stored(2, unit->low + AMX_ROWS, AMX_BYTES);
        _tile_stored(3, unit->high + AMX_ROWS, AMX_BYTES);
    }
    order_memory();
    unit->records = records;
    unit->row_count = row_count;
}

INLINE void multiply_panel(const Product *product, size_t panel, Packing packing) {
    const Panels *matrix = product->matrix;
    const Operand *operand = product->operand;
    const uint8_t *stored = matrix->bytes + ((size_t)product->first_panel + panel) * matrix->panel_size;
    const uint8_t *span_records = operand_row(operand, packing, product->first_row);
    Floats sums[MAX_PRODUCT_ROWS];
    memset(sums, 0, round_up_size((size_t)product->row_count, UNIT_ROWS) * sizeof *sums);
    Planes planes;
    Expanded rooms[2]; // a unit is finished while the next block is open
    Unit unit = {.block = stored};
    for (int span = 0; span < matrix->span_count; span++) {
        const uint8_t *block = packing.has_grid ? expand_block(stored, matrix, &rooms[span % 2]) : stored;
        split_block(block, matrix->format->levels, packing, &planes);
        const uint8_t *records = span_records;
        for (int row = 0; row < product->row_count; row += UNIT_ROWS, records += operand->tile_stride) {
            run_unit(&unit, &planes, records, min_int(UNIT_ROWS, product->row_count - row), packing);
            unit.block = block;
            unit.sums = sums + row;
        }
        stored += matrix->block_stride;
        span_records += operand->span_stride;
    }
    run_unit(&unit, &planes, NULL, 0, packing);
    for (size_t row = 0; row < (size_t)product->row_count; row++) {
        store(finish_sums(sums[row], matrix, packing),
              product->output + row * product->output_stride + panel * LANES);
    }
}

#define DEFINE_MULTIPLY(type, ...)                                                                           \
    static void multiply_##type(const Product *product, size_t panel) {                                      \
        multiply_panel(product, panel, (Packing){__VA_ARGS__});                                              \
    }
EACH_LONG_PACKING(DEFINE_MULTIPLY)

// Short spans would stop the tiles after every step, and few rows do not repay the making of planes.
static int tile_rows(Packing packing, int row_count) {
    return packing.span == LONG_SPAN && row_count > TILE_ROWS
               ? UNIT_ROWS
               : avx512_kernels().tile_rows(packing, row_count);
}

static void multiply(const Product *product) {
#define LIST_MULTIPLY(type, ...) [PACKING_##type] = multiply_##type,
    static void (*const by_packing[PACKING_COUNT])(const Product *,
                                                   size_t) = {EACH_LONG_PACKING(LIST_MULTIPLY)};
    static const TileShapes shapes = {
        .palette = 1,
        .bytes = {AMX_BYTES, AMX_BYTES, AMX_BYTES, AMX_BYTES, AMX_BYTES, AMX_BYTES, AMX_BYTES, AMX_BYTES},
        .rows = {AMX_ROWS, AMX_ROWS, AMX_ROWS, AMX_ROWS, AMX_ROWS, AMX_ROWS, AMX_ROWS, AMX_ROWS},
    };
    if (product->operand->tile_rows != UNIT_ROWS) {
        avx512_kernels().multiply(product);
        return;
    }
    _tile_loadconfig(&shapes);
    for (size_t panel = 0; panel < (size_t)product->panel_count; panel++) {
        by_packing[product->matrix->packing_id](product, panel);
    }
    _tile_release();
}

Kernels amx_kernels(void) {
    Kernels kernels = avx512_kernels();
    kernels.records_in_cache = RECORDS_IN_CACHE;
    kernels.tile_rows = tile_rows;
    kernels.multiply = multiply;
    return kernels;
}

#endif
