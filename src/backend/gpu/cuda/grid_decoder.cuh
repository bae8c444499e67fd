// The decoder of tiles that have a grid. It works as TileDecoder does, and has the same interface.
//
// In each step a lane looks up one run of 8 codes, and then four lanes deal their runs out to one another.
// How the signs are kept and how long the indices are is read at run time, and only at the start of a tile.
#pragma once

#include "backend/gpu/cuda/operands.cuh"

template <int KIND>
struct GridDecoder {
    static constexpr int RUN_ENTRIES = tile_run_entries(KIND);
    static constexpr int HIGH_HALVES = RUN_ENTRIES == 2 ? 2 : 3; // at most
    static constexpr int OWN_GROUPS = tile_own_groups(KIND);
    static constexpr bool IS_FLOAT = false;
    static constexpr float CORRECTION = SUMS_CORRECTION;

    struct Share {
        Words4 indices[RUN_ENTRIES];
        Words4 signs; // if each run has one, the first word has them all
        uint32_t high_halves[HIGH_HALVES];
        uint32_t multipliers;
        uint32_t scales;
    };

    int matrix_kind;
    float unit;
    Share share;
    int own_lane;
    uint32_t own_scales[OWN_GROUPS];
    uint32_t scales;

    FUNCTION void adopt(const DeviceMatrix &matrix) {
        matrix_kind = matrix.kind;
        unit = matrix.unit;
    }

    FUNCTION int kind() const {
        return KIND | (matrix_kind & KIND_GRID_DETAILS);
    }

    FUNCTION int bytes() const {
        return tile_bytes(kind());
    }

    FUNCTION Share fetch(const uint8_t *tile, int lane) {
        matrix_kind = afresh(matrix_kind);
        lane = afresh(lane);
        Share fetched = {};
        const Words4 *planes = (const Words4 *)tile + lane;
        UNROLL for (int vector = 0; vector < RUN_ENTRIES; vector++) {
            fetched.indices[vector] = load_once(planes + vector * LANES);
        }
        if (tile_has_sign_plane(kind())) {
            fetched.signs = load_once(planes + RUN_ENTRIES * LANES);
        } else if (tile_format(kind()).signs == TILE_SIGNS_RUN) {
            fetched.signs[0] = grid_load_half(kind(), tile, tile_run_signs_half(kind()), lane);
        }
        UNROLL for (int at = 0; at < HIGH_HALVES; at++) {
            int index = tile_index_half(kind(), 0, 0) + at;
            fetched.high_halves[at] =
                index < tile_run_signs_half(kind()) ? grid_load_half(kind(), tile, index, lane) : 0;
        }
        fetched.multipliers = grid_load_multipliers(kind(), tile, lane);
        fetched.scales = load_once((const uint32_t *)(tile + tile_scales_at(kind(), lane / 4, 0)));
        return fetched;
    }

    // Leaves a sign for each weight, and in the multipliers nothing else.
    FUNCTION void untangle_signs() {
        int form = tile_format(kind()).signs;
        if (form == TILE_SIGNS_EVEN) {
            UNROLL for (int quarter = 0; quarter < 4; quarter++) {
                uint32_t parities = grid_parities(share.signs[quarter]);
                share.signs[quarter] ^= parities << 28;
                share.multipliers |= parities << 4 * quarter;
            }
        } else if (RUN_ENTRIES == 1 && OWN_GROUPS == 4 && form == TILE_SIGNS_RUN) {
            UNROLL for (int quarter = 3; quarter >= 0; quarter--) {
                share.signs[quarter] = grid_repeat_signs(share.signs[0] >> 4 * quarter);
            }
        } else if (RUN_ENTRIES == 1 && OWN_GROUPS == 2 && form == TILE_SIGNS_GROUP) {
            UNROLL for (int quarter = 0; quarter < 4; quarter++) {
                uint32_t owned = shuffle_from(share.multipliers, (own_lane & ~3) | quarter);
                share.signs[quarter] = grid_group_signs(owned, own_lane);
            }
            share.multipliers &= 0x7777;
        }
    }

    FUNCTION void begin(const Share &fetched, int lane) {
        share = fetched;
        own_lane = afresh(lane);
        untangle_signs();
        UNROLL for (uint32_t &bits : share.high_halves) {
            bits |= bits << 12; // a nibble to each byte
        }
        float low = widen(KIND, share.scales & 0xffff) * (unit * SCALE_BOOST);
        float high = widen(KIND, share.scales >> 16) * (unit * SCALE_BOOST);
        UNROLL for (int group = 0; group < OWN_GROUPS; group++) {
            own_scales[group] = bf16_pair(low * tile_multiplier(KIND, share.multipliers, group, 0, 0),
                                          high * tile_multiplier(KIND, share.multipliers, group, 1, 0));
        }
    }

    // Four entries share the work of making their indices.
    FUNCTION uint32_t look_up(const DeviceMatrix &matrix, int entry) const {
        uint32_t high_bytes = 0;
        UNROLL for (int bit = 0; bit < HIGH_HALVES / RUN_ENTRIES; bit++) {
            high_bytes |= (share.high_halves[bit + entry / 16] >> entry / 4 % 4 & 0x01010101) << bit;
        }
        uint32_t two =
            pick_bytes(share.indices[entry / 16][entry / 4 % 4], high_bytes, entry % 4 < 2 ? 0x5140 : 0x7362);
        return matrix.grid[pick_bytes(two, 0, entry % 2 == 0 ? 0x4410 : 0x4432)];
    }

    // Of four neighbouring lanes, the nth gets the nth byte of each one's word.
    FUNCTION uint32_t deal_bytes(uint32_t word) const {
        word = pick_bytes(word, float_to_bits(shuffle_xor(float_from_bits(word), 1)),
                          own_lane & 1 ? 0x3715 : 0x6240);
        return pick_bytes(word, float_to_bits(shuffle_xor(float_from_bits(word), 2)),
                          own_lane & 2 ? 0x3276 : 0x5410);
    }

    FUNCTION Words4 decode(const DeviceMatrix &matrix, int step) {
        constexpr int GROUP_STEPS = tile_format(KIND).group_size / 16;
        if (step % GROUP_STEPS == 0) {
            int group = step / GROUP_STEPS;
            scales = shuffle_from(own_scales[group % OWN_GROUPS], (own_lane & ~3) | group / OWN_GROUPS);
        }
        uint32_t first = look_up(matrix, step * RUN_ENTRIES);
        uint32_t second = RUN_ENTRIES == 2 ? look_up(matrix, step * RUN_ENTRIES + 1) : 0;
        uint32_t codes = deal_bytes(grid_codes(KIND, first, second, share.signs[step / 4], step));
        uint32_t top = table_bytes(matrix, codes, 0);
        uint32_t bottom = table_bytes(matrix, codes, 1);
        Words4 words = {pick_bytes(top, 0, 0x4140), pick_bytes(bottom, 0, 0x4140), pick_bytes(top, 0, 0x4342),
                        pick_bytes(bottom, 0, 0x4342)};
        return scale_codes(words, scales, zero_offsets(scales, TILE_LEVEL_BIAS, TILE_LEVEL_BIAS));
    }
};
