// A group of weights is stored as step * level + offset. Quantizing is a search for that grid:
//
//   1. Try grids around the group's range. Round the weights to each, refit the grid to those levels by least
//      squares, and keep the one with the least error.
//   2. Where steps and offsets are themselves quantized, try the stored grids next to that one.
//   3. Round the weights to the grid as stored.
//
// Eight groups are searched side by side, one in each lane of the arrays below. No sum crosses lanes, so
// compilers make vector code of it, and the bytes are the same on every processor.
#include "weights/quantize.h"

#include "base/numbers.h"
#include "weights/blocks.h"
#include "weights/join.h"

enum {
    LANES = 8,
    MAX_GROUP_SIZE = 32,
};

#define F16_MAX 65504.0F

typedef struct Groups {
    int size;
    float lowest; // level
    float highest;
    float values[MAX_GROUP_SIZE][LANES];
    float costs[MAX_GROUP_SIZE][LANES]; // what a value's squared error counts for
    float cost_sum[LANES];
    float value_sum[LANES];
    float least[LANES]; // value, or 0 if all are above
    float most[LANES];  // value, or 0 if all are below
} Groups;

typedef struct Grid {
    float step[LANES];
    float offset[LANES];
} Grid;

// Like Groups.value_sum, each term is multiplied by its cost.
typedef struct Sums {
    float level[LANES];
    float level_square[LANES];
    float level_value[LANES];
} Sums;

typedef struct Best {
    Grid grid;
    float error[LANES];
} Best;

// A NaN becomes `low`.
static inline float clamp(float value, float low, float high) {
    value = value > low ? value : low;
    return value < high ? value : high;
}

// Adding 1.5 * 2^23 leaves no bits for a fraction.
static inline float nearest_within(float value, float low, float high) {
    return clamp(value + 0x1.8p23F, low + 0x1.8p23F, high + 0x1.8p23F) - 0x1.8p23F;
}

static inline float inverse(float value) {
    return value != 0 ? 1 / value : 0;
}

static void load_groups(const WeightFormat *format, const float *values, Groups *groups) {
    int size = format->group_size;
    *groups = (Groups){.size = size,
                       .lowest = (float)-format->zero_code,
                       .highest = (float)((1 << format->code_bits) - 1 - format->zero_code)};
    float squares[LANES] = {0};
    for (int at = 0; at < size; at++) {
        for (int lane = 0; lane < LANES; lane++) {
            float value = values[lane * size + at];
            groups->values[at][lane] = value;
            groups->least[lane] = value < groups->least[lane] ? value : groups->least[lane];
            groups->most[lane] = value > groups->most[lane] ? value : groups->most[lane];
            squares[lane] += value * value;
        }
    }
    // Large weights matter more to a model than their squared error says.
    float typical[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        typical[lane] = sqrtf(squares[lane] / (float)size);
    }
    for (int at = 0; at < size; at++) {
        for (int lane = 0; lane < LANES; lane++) {
            float cost = typical[lane] + fabsf(groups->values[at][lane]);
            groups->costs[at][lane] = cost;
            groups->cost_sum[lane] += cost;
            groups->value_sum[lane] += cost * groups->values[at][lane];
        }
    }
}

// The value with the largest magnitude. Without an offset it takes the lowest level, which reaches furthest.
static float peak(const Groups *groups, int lane) {
    return groups->most[lane] > -groups->least[lane] ? groups->most[lane] : groups->least[lane];
}

static Sums round_to_grid(const Groups *groups, const Grid *grid) {
    Sums sums = {0};
    float density[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        density[lane] = inverse(grid->step[lane]);
    }
    for (int at = 0; at < groups->size; at++) {
        for (int lane = 0; lane < LANES; lane++) {
            float value = groups->values[at][lane];
            float level =
                nearest_within((value - grid->offset[lane]) * density[lane], groups->lowest, groups->highest);
            float weighted = groups->costs[at][lane] * level;
            sums.level[lane] += weighted;
            sums.level_square[lane] += weighted * level;
            sums.level_value[lane] += weighted * value;
        }
    }
    return sums;
}

static Best no_best(void) {
    Best best = {0};
    for (int lane = 0; lane < LANES; lane++) {
        best.error[lane] = INFINITY;
    }
    return best;
}

// The error leaves out the sum of the squared values, which is the same for every grid.
static void keep_better(const Groups *groups, const Grid *grid, const Sums *sums, Best *best) {
    for (int lane = 0; lane < LANES; lane++) {
        float step = grid->step[lane];
        float offset = grid->offset[lane];
        float error = step * (step * sums->level_square[lane] - 2 * sums->level_value[lane]) +
                      offset * (offset * groups->cost_sum[lane] +
                                2 * (step * sums->level[lane] - groups->value_sum[lane]));
        if (error < best->error[lane]) {
            best->error[lane] = error;
            best->grid.step[lane] = step;
            best->grid.offset[lane] = offset;
        }
    }
}

// The grid that fits these levels best. Formats store no offset above zero.
static Grid refit(const Groups *groups, const Sums *sums, bool has_offset) {
    Grid grid = {0};
    for (int lane = 0; lane < LANES; lane++) {
        float offset = 0;
        if (has_offset) {
            float determinant =
                groups->cost_sum[lane] * sums->level_square[lane] - sums->level[lane] * sums->level[lane];
            float numerator = groups->value_sum[lane] * sums->level_square[lane] -
                              sums->level[lane] * sums->level_value[lane];
            offset = determinant > 0 ? numerator / determinant : groups->least[lane];
            offset = offset < 0 ? offset : 0;
        }
        grid.offset[lane] = offset;
        grid.step[lane] =
            (sums->level_value[lane] - offset * sums->level[lane]) * inverse(sums->level_square[lane]);
    }
    return grid;
}

static void try_and_refit(const Groups *groups, Grid grid, bool has_offset, Best *best) {
    Sums sums = round_to_grid(groups, &grid);
    grid = refit(groups, &sums, has_offset);
    keep_better(groups, &grid, &sums, best);
}

static Grid search_symmetric(const Groups *groups) {
    Best best = no_best();
    // The peak lands from 15% short of the lowest level to half a level past it.
    for (int trial = 0; trial < 16; trial++) {
        float level = groups->lowest - 0.5F + (0.5F - 0.15F * groups->lowest) * (float)trial / 15;
        Grid grid = {0};
        for (int lane = 0; lane < LANES; lane++) {
            grid.step[lane] = peak(groups, lane) / level;
        }
        try_and_refit(groups, grid, false, &best);
    }
    return best.grid;
}

static Grid search_affine(const Groups *groups) {
    // How far past the outermost level each end of the range lands, in levels.
    static const float OVERHANGS[] = {-0.3F, 0, 0.25F, 0.5F};
    Best best = no_best();
    for (size_t below = 0; below < COUNT_OF(OVERHANGS); below++) {
        for (size_t above = 0; above < COUNT_OF(OVERHANGS); above++) {
            float steps = groups->highest + OVERHANGS[below] + OVERHANGS[above];
            Grid grid;
            for (int lane = 0; lane < LANES; lane++) {
                grid.step[lane] = (groups->most[lane] - groups->least[lane]) / steps;
                grid.offset[lane] = groups->least[lane] + OVERHANGS[below] * grid.step[lane];
            }
            try_and_refit(groups, grid, true, &best);
        }
    }
    try_and_refit(groups, best.grid, true, &best);
    return best.grid;
}

// At 8 bits a search gains too little. Level -128 stays unused, as in other writers' files.
static Grid span_range(const Groups *groups) {
    Grid grid = {0};
    for (int lane = 0; lane < LANES; lane++) {
        grid.step[lane] = fabsf(peak(groups, lane)) / groups->highest;
    }
    return grid;
}

static void write_codes(const Groups *groups, const Grid *grid, float lowest, uint8_t *codes) {
    float density[LANES];
    int found[MAX_GROUP_SIZE][LANES];
    for (int lane = 0; lane < LANES; lane++) {
        density[lane] = inverse(grid->step[lane]);
    }
    for (int at = 0; at < groups->size; at++) {
        for (int lane = 0; lane < LANES; lane++) {
            float level = (groups->values[at][lane] - grid->offset[lane]) * density[lane];
            found[at][lane] = (int)(nearest_within(level, lowest, groups->highest) - groups->lowest);
        }
    }
    for (int lane = 0; lane < LANES; lane++) {
        for (int at = 0; at < groups->size; at++) {
            *codes++ = (uint8_t)found[at][lane];
        }
    }
}

// ---- Types with a scale for each group ----

static void quantize_plain(const WeightFormat *format, const float *values, Slice *slice) {
    Groups groups;
    load_groups(format, values, &groups);
    bool is_fine = format->code_bits == 8;
    Grid grid = is_fine ? span_range(&groups) : search_symmetric(&groups);
    for (int lane = 0; lane < LANES; lane++) {
        slice->scales[lane] = f16_from_float(clamp(grid.step[lane], -F16_MAX, F16_MAX));
        grid.step[lane] = f16_to_float(slice->scales[lane]);
    }
    write_codes(&groups, &grid, is_fine ? -groups.highest : groups.lowest, slice->codes);
}

// ---- K-quants: a group's step and offset are multiples of two units that the block shares ----

typedef struct Unit {
    uint16_t bits;
    float value;
    float lowest; // multiplier
    float highest;
} Unit;

// The unit of which `largest` is the furthest multiple. It is rounded away from zero, so that it does reach.
static Unit choose_unit(const WeightFormat *format, float largest) {
    float count = (float)(1 << format->multiplier_bits);
    Unit unit = {.lowest = format->has_offset ? 0 : -count / 2};
    unit.highest = unit.lowest + count - 1;
    float wanted = clamp(largest / (format->has_offset ? unit.highest : unit.lowest), -F16_MAX, F16_MAX);
    unit.bits = f16_from_float(wanted);
    unit.bits += fabsf(f16_to_float(unit.bits)) < fabsf(wanted);
    unit.value = f16_to_float(unit.bits);
    return unit;
}

static float multiplier_for(const Unit *unit, float wanted, int nudge) {
    return nearest_within(wanted * inverse(unit->value) + (float)nudge, unit->lowest, unit->highest);
}

static Grid search_stored(const Groups *groups, const Grid *wanted, const Unit *step, const Unit *offset) {
    Best best = no_best();
    int offset_reach = offset->value != 0;
    for (int step_nudge = -1; step_nudge <= 1; step_nudge++) {
        for (int offset_nudge = -offset_reach; offset_nudge <= offset_reach; offset_nudge++) {
            Grid grid;
            for (int lane = 0; lane < LANES; lane++) {
                grid.step[lane] = step->value * multiplier_for(step, wanted->step[lane], step_nudge);
                grid.offset[lane] =
                    offset->value * multiplier_for(offset, wanted->offset[lane], offset_nudge);
            }
            Sums sums = round_to_grid(groups, &grid);
            keep_better(groups, &grid, &sums, &best);
        }
    }
    return best.grid;
}

static void quantize_k(const WeightFormat *format, const float *values, Slice *slice) {
    // Groups of 16 fill the lanes twice.
    size_t part_size = (size_t)format->group_size * LANES;
    size_t part_count = SLICE_SIZE / part_size;
    Groups groups[2];
    Grid wanted[2];
    float largest_step = 0;
    float largest_offset = 0;
    for (size_t part = 0; part < part_count; part++) {
        load_groups(format, values + part * part_size, &groups[part]);
        wanted[part] = format->has_offset ? search_affine(&groups[part]) : search_symmetric(&groups[part]);
        for (int lane = 0; lane < LANES; lane++) {
            float step = wanted[part].step[lane];
            largest_step = fabsf(step) > fabsf(largest_step) ? step : largest_step;
            largest_offset = fminf(largest_offset, wanted[part].offset[lane]);
        }
    }
    Unit step = choose_unit(format, largest_step);
    Unit offset = choose_unit(format, largest_offset);
    slice->scales[0] = step.bits;
    slice->offsets[0] = offset.bits;
    for (size_t part = 0; part < part_count; part++) {
        Grid grid = search_stored(&groups[part], &wanted[part], &step, &offset);
        for (int lane = 0; lane < LANES; lane++) {
            size_t group = part * LANES + (size_t)lane;
            slice->multipliers[group] = (int8_t)multiplier_for(&step, grid.step[lane], 0);
            slice->offset_multipliers[group] = (uint8_t)multiplier_for(&offset, grid.offset[lane], 0);
        }
        write_codes(&groups[part], &grid, groups[part].lowest, slice->codes + part * part_size);
    }
}

// ---- Rows ----

static void store_floats(WeightType type, const float *values, int count, void *stored) {
    if (type == WEIGHT_F32) {
        memcpy(stored, values, (size_t)count * sizeof *values);
        return;
    }
    Half *halves = stored;
    for (int at = 0; at < count; at++) {
        halves[at] =
            half_store(type == WEIGHT_F16 ? f16_from_float(values[at]) : bf16_from_float(values[at]));
    }
}

void quantize_row(WeightType type, const float *values, int columns, void *blocks) {
    const WeightFormat *format = weight_format(type);
    if (format->code_bits == 0) {
        store_floats(type, values, columns, blocks);
        return;
    }
    for (int first = 0; first < columns; first += SLICE_SIZE) {
        int count = min_int(columns - first, SLICE_SIZE);
        float padded[SLICE_SIZE] = {0};
        memcpy(padded, values + first, (size_t)count * sizeof *values);
        Slice slice;
        if (format->multiplier_bits == 0) {
            quantize_plain(format, padded, &slice);
        } else {
            quantize_k(format, padded, &slice);
        }
        slice_join(type, &slice, count, (uint8_t *)blocks + weight_bytes(type, (size_t)first));
    }
}
