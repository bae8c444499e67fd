// The one matmul core: a panel times a tile of rows, each block unpacked once for the whole tile.
#pragma once

#include "backend/cpu/vector/grids.h"

enum {
    AHEAD = 8192 // weights are asked of memory this many bytes before their use
};

// A panel and a tile.
typedef struct Pass {
    const Panels *matrix;
    const uint8_t *blocks;
    const uint8_t *records;
    size_t span_stride;
    int span_count;
    const int8_t *levels;
    bool prefetches;
    float *output;
    size_t output_stride;
} Pass;

// Announces the next bytes of weights. Where the processor is left to prefetch, it must see them in order,
// whatever order the compiler gave the real loads.
INLINE void fetch(const Pass *pass, const uint8_t *bytes, size_t size) {
    if (pass->prefetches) {
        prefetch(bytes + AHEAD, size);
        return;
    }
    UNROLLED
    for (size_t line = 0; line < size; line += 64) {
        (void)*(const volatile uint8_t *)(bytes + line);
    }
}

// `place` is the chunk's number modulo 2, as a constant.
INLINE void dot_chunk(Ints *totals, const Pass *pass, Packing packing, int row_count, size_t chunk,
                      int place) {
    const uint8_t *words = chunk_words(pass->blocks, packing, chunk);
    if (!packing.has_grid) {
        fetch(pass, words, (size_t)packing.bits * sizeof(Words));
    }
    int count = min_int(quads_at_once(packing), packing.group == 16 ? 4 : CHUNK_QUADS);
    UNROLLED
    for (int first = 0; first < CHUNK_QUADS; first += count) {
        Quads quads;
        quads.count = count;
        quads.inputs = pass->records + chunk * CHUNK_SIZE + (size_t)first * 4;
        quads.row_count = row_count;
        quads.half = packing.group == 16 ? first / 4 : place;
        quads.multipliers = packing.group > 0 ? load_multipliers(pass->blocks, packing,
                                                                 packing.group == 16 ? chunk : chunk / 2)
                                              : (Pairs){0};
        UNROLLED
        for (int quad = 0; quad < count; quad++) {
            quads.codes[quad] = load_quad(words, packing, first + quad, pass->levels);
        }
        dot_quads(totals, &quads, packing);
    }
}

// Leaves `pass->blocks` at a block that dot_chunk can read, and returns the one that is stored next.
INLINE const uint8_t *open_block(Pass *pass, Packing packing, Expanded *room) {
    const uint8_t *block = pass->blocks;
    if (!packing.has_grid) {
        fetch(pass, block, block_codes(packing) * LANES);
        return block + block_size(packing) * LANES;
    }
    pass->blocks = expand_block(block, pass->matrix, room);
    return block + pass->matrix->block_stride;
}

INLINE void multiply_codes(Pass pass, Packing packing, int row_count) {
    Floats sums[TILE_ROWS];
    UNROLLED
    for (int row = 0; row < row_count; row++) {
        sums[row] = splat(0);
    }
    Expanded room;
    for (int span = 0; span < pass.span_count; span++) {
        const uint8_t *next = open_block(&pass, packing, &room);
        Ints totals[TILE_ROWS];
        UNROLLED
        for (int row = 0; row < row_count; row++) {
            totals[row] = (Ints){0};
        }
        ROLLED
        for (size_t chunk = 0; chunk < (size_t)packing.span / CHUNK_SIZE; chunk += 2) {
            dot_chunk(totals, &pass, packing, row_count, chunk, 0);
            if (packing.span > CHUNK_SIZE) {
                dot_chunk(totals, &pass, packing, row_count, chunk + 1, 1);
            }
        }
        Scaling scaling;
        load_scaling(pass.blocks, packing, &scaling);
        UNROLLED
        for (int row = 0; row < row_count; row++) {
            const Summary *summary =
                (const Summary *)(pass.records + (size_t)row * record_size(packing) + packing.span);
            Ints total = remove_bias(totals[row], &scaling, summary, packing);
            sums[row] = add_span(sums[row], total, &scaling, summary, packing);
        }
        pass.blocks = next;
        pass.records += pass.span_stride;
    }
    UNROLLED
    for (int row = 0; row < row_count; row++) {
        store(finish_sums(sums[row], pass.matrix, packing), pass.output + (size_t)row * pass.output_stride);
    }
}

INLINE void load_two_columns(const uint8_t *words, Packing packing, Floats *even, Floats *odd) {
    if (packing.bits == 32) {
        *even = load(words);
        *odd = load(words + sizeof(Words));
    } else if (packing.bf16) {
        *even = (Floats)(load_words(words) << 16);
        *odd = (Floats)(load_words(words) & 0xffff0000);
    } else {
        split_f16(load_words(words), even, odd);
    }
}

// Even and odd columns are summed apart, or a single row would wait on its own additions.
INLINE void multiply_floats(Pass pass, Packing packing, int row_count) {
    Floats sums[TILE_ROWS][2];
    UNROLLED
    for (int row = 0; row < row_count; row++) {
        sums[row][0] = splat(0);
        sums[row][1] = splat(0);
    }
    size_t step = (size_t)packing.bits / 16 * sizeof(Words);
    for (int span = 0; span < pass.span_count; span++, pass.records += pass.span_stride) {
        const float(*inputs)[CHUNK_SIZE] = (const float(*)[CHUNK_SIZE])pass.records;
        ROLLED
        for (int column = 0; column < CHUNK_SIZE; column += 2, pass.blocks += step) {
            Floats even;
            Floats odd;
            fetch(&pass, pass.blocks, step);
            load_two_columns(pass.blocks, packing, &even, &odd);
            UNROLLED
            for (int row = 0; row < row_count; row++) {
                sums[row][0] = fused(even, splat(inputs[row][column]), sums[row][0]);
                sums[row][1] = fused(odd, splat(inputs[row][column + 1]), sums[row][1]);
            }
        }
    }
    UNROLLED
    for (int row = 0; row < row_count; row++) {
        store(sums[row][0] + sums[row][1], pass.output + (size_t)row * pass.output_stride);
    }
}

INLINE void multiply_tile(Pass pass, Packing packing, int row_count) {
    pass.prefetches = row_count > 1 || !streams_best_alone();
    if (packing_is_float(packing)) {
        multiply_floats(pass, packing, row_count);
    } else {
        multiply_codes(pass, packing, row_count);
    }
}

INLINE int full_tile_rows(Packing packing) {
    return packing_is_float(packing) ? FLOAT_TILE_ROWS : TILE_ROWS;
}

// There are kernels for 1, 2 and 4 rows, and for a full tile.
static int tile_rows(Packing packing, int row_count) {
    return row_count <= 2 ? row_count : row_count <= 4 ? 4 : full_tile_rows(packing);
}

INLINE void multiply_packed(const Product *product, Packing packing) {
    const Panels *matrix = product->matrix;
    const Operand *operand = product->operand;
    packing.bf16 = packing_is_affine(packing) ? matrix->packing.bf16 : packing.bf16;
    Pass pass = {
        .matrix = matrix,
        .span_stride = operand->span_stride,
        .span_count = matrix->span_count,
        .levels = matrix->format->levels,
        .output_stride = product->output_stride,
    };
    const uint8_t *records = operand_row(operand, packing, product->first_row);
    for (size_t panel = 0; panel < (size_t)product->panel_count; panel++) {
        pass.blocks = matrix->bytes + ((size_t)product->first_panel + panel) * matrix->panel_size;
        pass.records = records;
        pass.output = product->output + panel * LANES;
        for (int left = product->row_count; left > 0; left -= operand->tile_rows) {
            if (left == 1) {
                multiply_tile(pass, packing, 1);
            } else if (left == 2) {
                multiply_tile(pass, packing, 2);
            } else if (left <= 4) {
                multiply_tile(pass, packing, 4);
            } else {
                multiply_tile(pass, packing, full_tile_rows(packing));
            }
            pass.records += operand->tile_stride;
            pass.output += (size_t)operand->tile_rows * product->output_stride;
        }
    }
}

#define DEFINE_MULTIPLY(type, ...)                                                                           \
    __attribute__((noinline)) static void multiply_##type(const Product *product) {                          \
        multiply_packed(product, (Packing){__VA_ARGS__});                                                    \
    }
EACH_PACKING(DEFINE_MULTIPLY)

static void multiply(const Product *product) {
#define LIST_MULTIPLY(type, ...) [PACKING_##type] = multiply_##type,
    static void (*const by_packing[PACKING_COUNT])(const Product *) = {EACH_PACKING(LIST_MULTIPLY)};
    by_packing[product->matrix->packing_id](product);
}
