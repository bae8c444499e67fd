#include "backend/gpu/metal/pipelines.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/embedded.h"
#include "base/memory.h"
#include "base/numbers.h"

// The one text that Metal is given, which cmake/metal_source.cmake joins from kernels.metal.
extern const EmbeddedFile METAL_FILES[];

// The function constants, in the order of their indexes in metal/products.inc.
typedef struct Variant {
    int kinds[PRODUCT_PARTS]; // of the tiles that the launch meets, and then -1
    int tile_columns;
} Variant;

typedef struct Pipeline {
    Variant variant;
    Object state;
    size_t most_threads;
} Pipeline;

struct Pipelines {
    const MetalApi *api;
    Object device;
    Object library;
    Buffer compiled[KERNEL_COUNT]; // of Pipeline
};

static Object string_of(const MetalApi *api, const char *text) {
    return SEND(api, api->find_class("NSString"), string_from, text);
}

Pipelines *pipelines_create(const MetalApi *api, Object device, Error *error) {
    Pipelines *pipelines = memory_allocate(1, sizeof *pipelines, error);
    if (pipelines == NULL) {
        return NULL;
    }
    // Metal's default is fast maths, which reorders sums and assumes that nothing is infinite.
    Object options = SEND(api, api->find_class("MTLCompileOptions"), create);
    SEND(api, options, set_language, METAL_LANGUAGE_3_2);
    SEND(api, options, set_math, METAL_MATH_SAFE);
    SEND(api, options, set_functions, METAL_FUNCTIONS_PRECISE);
    Object failure = NULL;
    Object library = SEND(api, device, new_library, string_of(api, METAL_FILES[0].text), options, &failure);
    SEND(api, options, release);
    if (library == NULL) {
        metal_write_error(api, failure, "compile Dunlin's kernels", error);
        free(pipelines);
        return NULL;
    }
    *pipelines = (Pipelines){.api = api, .device = device, .library = library};
    return pipelines;
}

void pipelines_free(Pipelines *pipelines) {
    if (pipelines == NULL) {
        return;
    }
    for (Buffer *list = pipelines->compiled; list < pipelines->compiled + KERNEL_COUNT; list++) {
        for (size_t index = 0; index < list->length / sizeof(Pipeline); index++) {
            SEND(pipelines->api, ((Pipeline *)list->data)[index].state, release);
        }
        buffer_free(list);
    }
    SEND(pipelines->api, pipelines->library, release);
    free(pipelines);
}

// Kinds are listed once each and in order, so that launches with the same ones share a pipeline.
static void add_matrix(Variant *variant, const DeviceMatrix *matrix) {
    if (matrix->tiles == 0) {
        return;
    }
    variant->tile_columns = matrix->tile_columns;
    int kind = matrix->kind;
    for (int *listed = variant->kinds; kind >= 0 && kind != *listed; listed++) {
        int lesser = min_int(kind, *listed);
        *listed = max_int(kind, *listed);
        kind = lesser;
    }
}

static Variant variant_of(const Launch *launch) {
    Variant variant = {.kinds = {-1, -1, -1, -1}};
    if (launch->kernel >= KERNEL_MATMUL_8 && launch->kernel <= KERNEL_MATMUL_PROMPT) {
        for (int part = 0; part < PRODUCT_PARTS; part++) {
            add_matrix(&variant, &launch->arguments.matmul.parts[part].matrix);
        }
    } else if (launch->kernel == KERNEL_EXPERTS_8 || launch->kernel == KERNEL_EXPERTS_32) {
        add_matrix(&variant, &launch->arguments.expert.matrices[0]);
        add_matrix(&variant, &launch->arguments.expert.matrices[1]);
    }
    return variant;
}

static Object compile(const Pipelines *pipelines, const char *name, Variant variant, Error *error) {
    const MetalApi *api = pipelines->api;
    Object constants = SEND(api, api->find_class("MTLFunctionConstantValues"), create);
    for (size_t index = 0; index < PRODUCT_PARTS; index++) {
        SEND(api, constants, set_constant, &variant.kinds[index], METAL_TYPE_INT, index);
    }
    SEND(api, constants, set_constant, &variant.tile_columns, METAL_TYPE_INT, PRODUCT_PARTS);
    Object failure = NULL;
    Object function = SEND(api, pipelines->library, new_function, string_of(api, name), constants, &failure);
    Object state = function != NULL ? SEND(api, pipelines->device, new_pipeline, function, &failure) : NULL;
    SEND(api, function, release);
    SEND(api, constants, release);
    if (state == NULL) {
        metal_write_error(api, failure, "compile it", error);
    } else if (SEND(api, state, lane_count) != LANES) {
        error_write(error, ERROR_UNSUPPORTED, "this GPU does not run it in groups of %d lanes", LANES);
        SEND(api, state, release);
        return NULL;
    }
    return state;
}

static const Pipeline *find_or_compile(Pipelines *pipelines, const Launch *launch, Error *error) {
    Variant variant = variant_of(launch);
    Buffer *list = &pipelines->compiled[launch->kernel];
    for (size_t index = 0; index < list->length / sizeof(Pipeline); index++) {
        const Pipeline *known = (const Pipeline *)list->data + index;
        if (memcmp(&known->variant, &variant, sizeof variant) == 0) {
            return known;
        }
    }
    Object state = compile(pipelines, kernel_name(launch->kernel), variant, error);
    if (state == NULL) {
        return NULL;
    }
    Pipeline *added = buffer_extend(list, sizeof *added);
    if (added == NULL) {
        SEND(pipelines->api, state, release);
        buffer_check(list, error);
        return NULL;
    }
    *added = (Pipeline){variant, state, SEND(pipelines->api, state, most_threads)};
    return added;
}

Object pipelines_find(Pipelines *pipelines, const Launch *launch, Error *error) {
    const Pipeline *pipeline = find_or_compile(pipelines, launch, error);
    if (pipeline != NULL && (size_t)launch->threads <= pipeline->most_threads) {
        return pipeline->state;
    }
    // Metal itself would skip such a launch without a word.
    if (pipeline != NULL) {
        error_write(error, ERROR_UNSUPPORTED, "it needs %d threads, and this GPU gives it %zu",
                    launch->threads, pipeline->most_threads);
    }
    error_write_prefix(error, "kernel %s", kernel_name(launch->kernel));
    return NULL;
}
