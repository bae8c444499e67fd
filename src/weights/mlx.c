#include "weights/mlx.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_WORDS = 1 << 25 // in a row, so that its weights can be counted in an int
};

// A module's tensors and settings.
typedef struct Module {
    Tensor *codes;
    Tensor *scales; // NULL if absent, as are the biases
    Tensor *biases;
    const char *mode;
    int bits;
    int group_size;
} Module;

static Tensor *find_companion(const TensorSet *set, const char *module, const char *ending) {
    Buffer name = {0};
    buffer_printf(&name, "%s.%s", module, ending);
    Tensor *found = tensor_set_find(set, buffer_text(&name));
    buffer_free(&name);
    return found;
}

// The shapes cannot tell the settings: 4 bits in groups of 64 look like 8 in groups of 32.
static Module find_module(const TensorSet *set, const Json *config, const char *name, Tensor *codes) {
    const Json *defaults = json_member(config, "quantization");
    const Json *own = json_member(defaults, name);
    const Json *settings = json_object_is_type(own, json_type_object) ? own : defaults;
    const char *mode = json_member_text(settings, "mode");
    return (Module){
        .codes = codes,
        .scales = find_companion(set, name, "scales"),
        .biases = find_companion(set, name, "biases"),
        .mode = mode != NULL ? mode : "affine",
        .bits = json_object_get_int(json_member(settings, "bits")),
        .group_size = json_object_get_int(json_member(settings, "group_size")),
    };
}

static bool holds(const Tensor *tensor, WeightType type) {
    return tensor != NULL && tensor->foreign_type == NULL && tensor->weights.type == type;
}

// WEIGHT_TYPE_COUNT if there is none.
static WeightType choose_type(const Module *module) {
    if (strcmp(module->mode, "mxfp4") == 0) {
        bool has_exponents = module->scales != NULL && module->scales->foreign_type != NULL &&
                             strcmp(module->scales->foreign_type, "U8") == 0;
        return has_exponents && module->bits == 4 && module->group_size == 32 ? WEIGHT_MLX_MXFP4
                                                                              : WEIGHT_TYPE_COUNT;
    }
    WeightType type = strcmp(module->mode, "affine") == 0 ? WEIGHT_FIRST_AFFINE : WEIGHT_TYPE_COUNT;
    for (; type < WEIGHT_TYPE_COUNT; type++) {
        const WeightFormat *format = weight_format(type);
        WeightType floats = format->scale_type == SCALE_BF16 ? WEIGHT_BF16 : WEIGHT_F16;
        if (format->code_bits == module->bits && format->span_size == module->group_size &&
            holds(module->scales, floats) && holds(module->biases, floats)) {
            break;
        }
    }
    return type;
}

static bool has_one_a_group(const Module *module, const Tensor *companion) {
    const Tensor *codes = module->codes;
    int last = codes->rank - 1;
    return last >= 0 && companion->rank == codes->rank && codes->shape[last] <= MOST_WORDS &&
           memcmp(companion->shape, codes->shape, (size_t)last * sizeof *codes->shape) == 0 &&
           (int64_t)companion->shape[last] * module->group_size * module->bits ==
               (int64_t)codes->shape[last] * 32;
}

static void make_foreign(Tensor *tensor, const char *type) {
    tensor->foreign_type = type;
    tensor->weights = (Weights){0};
}

static void join_module(TensorSet *set, Module module) {
    WeightType type = choose_type(&module);
    if (type == WEIGHT_TYPE_COUNT) {
        make_foreign(module.codes, "MLX other than mxfp4 or affine with 16-bit scales");
        return;
    }
    bool has_biases = weight_format(type)->has_offset;
    if (!has_one_a_group(&module, module.scales) ||
        (has_biases && !has_one_a_group(&module, module.biases))) {
        make_foreign(module.codes, "MLX with scales that do not fit config.json's bits and group_size");
        return;
    }
    Weights *weights = &module.codes->weights;
    weights->type = type;
    weights->columns = weights->columns * 32 / module.bits;
    weights->scales = module.scales->weights.data;
    weights->offsets = has_biases ? module.biases->weights.data : NULL;
    module.codes->shape[module.codes->rank - 1] = weights->columns;
    module.codes->foreign_type = NULL;
    // The later name goes first, so that the earlier stays where it was found.
    tensor_set_remove(set, module.scales);
    if (has_biases) {
        tensor_set_remove(set, module.biases);
    }
}

bool mlx_join_modules(TensorSet *set, const Json *config, Error *error) {
    // Backwards, because joining removes only tensors whose names come earlier.
    for (int from_end = 1; from_end <= tensor_set_count(set); from_end++) {
        Tensor *tensor = tensor_set_at(set, tensor_set_count(set) - from_end);
        if (tensor->foreign_type == NULL || strcmp(tensor->foreign_type, MLX_WORDS) != 0) {
            continue;
        }
        if (!text_ends_with(tensor->name, ".weight")) {
            make_foreign(tensor, MLX_WORDS);
            continue;
        }
        char *name =
            text_format(error, "%.*s", (int)(strlen(tensor->name) - strlen(".weight")), tensor->name);
        if (name == NULL) {
            return false;
        }
        join_module(set, find_module(set, config, name, tensor));
        free(name);
    }
    return true;
}
