#include "mix.h"

#include <strings.h>

#include "base/numbers.h"

bool mix_parse(const char *name, Mix *mix, Error *error) {
    static const char *const NAMES[] = {
        [MIX_Q4_K_M] = "q4_k_m", [MIX_UD_Q4_K_M] = "ud-q4_k_m", [MIX_EVERY] = "every"};
    for (MixKind kind = MIX_Q4_K_M; kind < COUNT_OF(NAMES); kind++) {
        if (strcasecmp(name, NAMES[kind]) == 0) {
            *mix = (Mix){.kind = kind};
            return true;
        }
    }
    for (WeightType type = 0; type < WEIGHT_TYPE_COUNT; type++) {
        if (weight_format(type)->gguf_id >= 0 && strcasecmp(name, weight_format(type)->name) == 0) {
            *mix = (Mix){.kind = MIX_UNIFORM, .type = type};
            return true;
        }
    }
    return error_set(error, ERROR_INVALID, "unknown mix \"%s\": --help lists them", name);
}

static WeightType deal_q4_k_m(Role role, int layer, int layers) {
    bool is_favoured = layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
    bool is_sensitive = role == ROLE_VALUE || role == ROLE_DELTA_IN || role == ROLE_DOWN;
    return role == ROLE_HEAD || (is_sensitive && is_favoured) ? WEIGHT_Q6_K : WEIGHT_Q4_K;
}

static WeightType deal_ud_q4_k_m(Role role, int turn) {
    static const WeightType TYPES[] = {WEIGHT_Q3_K, WEIGHT_IQ4_XS, WEIGHT_IQ4_NL, WEIGHT_Q4_K,
                                       WEIGHT_Q5_K, WEIGHT_Q6_K,   WEIGHT_Q8_0};
    // The file's four IQ3_S tensors count as Q3_K, which has the same size.
    static const int COUNTS[ROLE_COUNT][COUNT_OF(TYPES)] = {
        [ROLE_EMBEDDING] = {0, 0, 0, 1, 0, 0, 0},    [ROLE_HEAD] = {0, 0, 0, 0, 0, 1, 0},
        [ROLE_QUERY] = {0, 8, 0, 6, 2, 0, 0},        [ROLE_KEY] = {0, 0, 0, 1, 5, 9, 1},
        [ROLE_VALUE] = {0, 0, 0, 0, 6, 3, 7},        [ROLE_ATTENTION_OUT] = {0, 1, 0, 0, 11, 4, 0},
        [ROLE_DELTA_IN] = {0, 6, 1, 29, 12, 0, 0},   [ROLE_DELTA_GATE] = {0, 12, 0, 24, 12, 0, 0},
        [ROLE_DELTA_RATES] = {0, 0, 0, 0, 0, 0, 96}, [ROLE_DELTA_OUT] = {0, 5, 0, 5, 33, 5, 0},
        [ROLE_GATE] = {5, 31, 2, 14, 12, 0, 0},      [ROLE_UP] = {2, 30, 1, 14, 16, 1, 0},
        [ROLE_DOWN] = {4, 24, 3, 10, 22, 1, 0},
    };
    int total = 0;
    for (size_t index = 0; index < COUNT_OF(TYPES); index++) {
        total += COUNTS[role][index];
    }
    // A stride that shares no factor with any total visits each place once, and spreads types over the
    // layers.
    int place = (turn * 29 + (int)role * 7) % max_int(total, 1);
    size_t index = 0;
    while (index + 1 < COUNT_OF(TYPES) && place >= COUNTS[role][index]) {
        place -= COUNTS[role][index++];
    }
    return TYPES[index];
}

// In Unsloth's Qwen3.6-35B-A3B the routed experts are nine tenths of the bytes, and little else is squeezed.
static WeightType deal_ud_mixture(Role role) {
    switch (role) {
    case ROLE_GATE:
    case ROLE_UP:
        return WEIGHT_Q4_K;
    case ROLE_DOWN:
        return WEIGHT_Q5_K;
    case ROLE_HEAD:
        return WEIGHT_Q6_K;
    case ROLE_DELTA_RATES:
        return WEIGHT_F32;
    default:
        return WEIGHT_Q8_0;
    }
}

static WeightType fall_back(WeightType type) {
    switch (type) {
    case WEIGHT_IQ4_XS:
        return WEIGHT_IQ4_NL;
    case WEIGHT_Q4_K:
        return WEIGHT_Q5_0;
    case WEIGHT_Q5_K:
        return WEIGHT_Q5_1;
    case WEIGHT_Q6_K:
        return WEIGHT_Q8_0;
    default:
        return WEIGHT_Q4_0;
    }
}

WeightType mix_deal(Mix *mix, const Shape *shape, Role role, int layer, int columns) {
    WeightType type = mix->type;
    if (mix->kind == MIX_Q4_K_M) {
        type = deal_q4_k_m(role, layer, shape->layers);
    } else if (mix->kind == MIX_UD_Q4_K_M) {
        type = shape->experts > 0 ? deal_ud_mixture(role) : deal_ud_q4_k_m(role, mix->dealt_to[role]);
    } else if (mix->kind == MIX_EVERY) {
        type = (WeightType)(WEIGHT_Q8_0 + mix->dealt % (WEIGHT_IQ4_XS - WEIGHT_Q8_0 + 1));
    }
    mix->dealt++;
    mix->dealt_to[role]++;
    return columns % weight_format(type)->block_size == 0 ? type : fall_back(type);
}
