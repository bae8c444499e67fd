// Prism's ternary files hold their matrices in a rotated basis, and declare that in keys of their own.
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "models/loader_internal.h"

#define PRISM(name) "prism.hadamard." name

// Sets `*is_listed`. A file may leave an empty list out.
static bool find_name(const Metadata *metadata, const char *key, const char *name, bool *is_listed,
                      Error *error) {
    *is_listed = false;
    if (!metadata_has(metadata, key)) {
        return true;
    }
    int count = 0;
    MetadataString *names = metadata_strings(metadata, key, &count, error);
    bool read = names != NULL;
    for (int index = 0; read && index < count; index++) {
        *is_listed |=
            names[index].length == strlen(name) && memcmp(names[index].bytes, name, strlen(name)) == 0;
    }
    free(names);
    return read;
}

static bool is_rotated(Loader *loader, const char *name, bool is_table) {
    const Metadata *metadata = checkpoint_metadata(loader->checkpoint);
    const char *key = is_table ? PRISM("inverse_weight_names") : PRISM("weight_names");
    bool is_listed = false;
    if (!loader->failed && metadata && metadata_has(metadata, PRISM("version"))) {
        loader->failed = !find_name(metadata, key, name, &is_listed, loader->error);
    }
    return is_listed;
}

void loader_refuse_rotation(Loader *loader, const char *name) {
    if (is_rotated(loader, name, false)) {
        error_write(loader->error, ERROR_UNSUPPORTED, "the tensor %s is rotated, and Dunlin cannot run it so",
                    name);
        loader->failed = true;
    }
}

static bool require_text(const Metadata *metadata, const char *key, const char *wanted, Error *error) {
    const char *text = metadata_text(metadata, key, error);
    return text && (strcmp(text, wanted) == 0 ||
                    error_set(error, ERROR_UNSUPPORTED, "key %s is \"%.64s\", and Dunlin knows \"%s\"", key,
                              text, wanted));
}

static bool read_block_size(const Metadata *metadata, int width, int *block_size, Error *error) {
    int64_t version = 0;
    int64_t size = 0;
    if (!metadata_integer(metadata, PRISM("version"), &version, error)) {
        return false;
    }
    if (version != 1) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "key " PRISM("version") " is not 1, the one that Dunlin knows");
    }
    if (!require_text(metadata, PRISM("transform"), "normalized-sylvester-walsh-hadamard", error) ||
        !require_text(metadata, PRISM("axis"), "input-last-dimension", error) ||
        !require_text(metadata, PRISM("sign_mode"), "explicit", error) ||
        !metadata_integer(metadata, PRISM("block_size"), &size, error)) {
        return false;
    }
    if (size < SMALLEST_ROTATION || size > LARGEST_ROTATION || (size & (size - 1)) != 0 ||
        width % size != 0) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "key " PRISM("block_size") " must be a power of two from %d to %d that divides %d",
                         SMALLEST_ROTATION, LARGEST_ROTATION, width);
    }
    *block_size = (int)size;
    return true;
}

// The file has one run of signs for each width of input, end to end.
static bool read_signs(const Metadata *metadata, int width, float *signs, Error *error) {
    int width_count = 0;
    int count = 0;
    int64_t *widths = metadata_integers(metadata, PRISM("sign_widths"), &width_count, error);
    int64_t *values = widths ? metadata_integers(metadata, PRISM("sign_values"), &count, error) : NULL;
    int64_t first = 0;
    int index = 0;
    while (values && index < width_count && widths[index] != width && widths[index] > 0 &&
           widths[index] <= count) {
        first += widths[index++];
    }
    bool found = values && index < width_count && widths[index] == width && first + width <= count;
    for (int at = 0; found && at < width; at++) {
        signs[at] = (float)values[first + at];
        found = fabsf(signs[at]) == 1;
    }
    if (values && !found) {
        error_write(error, ERROR_INVALID, "key " PRISM("sign_values") " has no signs for inputs of width %d",
                    width);
    }
    free(values);
    free(widths);
    return found;
}

// The rotation of inputs of one width. The loader remembers the last few, so that matrices share their signs.
static Rotation find_rotation(Loader *loader, int width) {
    for (size_t index = 0; index < COUNT_OF(loader->rotations); index++) {
        if (loader->rotations[index].width == width) {
            return loader->rotations[index].rotation;
        }
    }
    const Metadata *metadata = checkpoint_metadata(loader->checkpoint);
    Rotation rotation = {0};
    float *signs = memory_allocate((size_t)width, sizeof *signs, loader->error);
    loader->failed = !signs || !read_block_size(metadata, width, &rotation.block_size, loader->error) ||
                     !read_signs(metadata, width, signs, loader->error);
    if (!loader->failed && loader->backend) {
        rotation.signs =
            made(loader, loader->backend->ops->create_vector(loader->backend, signs, width, loader->error));
    }
    free(signs);
    memmove(loader->rotations + 1, loader->rotations, sizeof loader->rotations - sizeof *loader->rotations);
    loader->rotations[0] = (KnownRotation){width, rotation};
    return rotation;
}

// Such a file cannot tile the columns of a delta net's output as it does the heads.
static void regroup_heads(Loader *loader, Rotation *rotation) {
    const Metadata *metadata = checkpoint_metadata(loader->checkpoint);
    bool is_grouped = false;
    if (!loader->failed && metadata_has(metadata, PRISM("gdn_v_grouped"))) {
        loader->failed = !metadata_flag(metadata, PRISM("gdn_v_grouped"), &is_grouped, loader->error);
    }
    if (is_grouped) {
        rotation->key_heads = loader->config->delta.key_heads;
        rotation->head_size = loader->config->delta.head_size;
    }
}

Rotation loader_rotation(Loader *loader, const TensorRole *role, int columns) {
    Name name = loader_name(loader, role);
    bool rotated = is_rotated(loader, name.text, role->is_table);
    if (role->gate && rotated != is_rotated(loader, loader_name(loader, role->gate).text, false) &&
        !loader->failed) {
        error_write(loader->error, ERROR_UNSUPPORTED, "only one of the tensor %s and its gate is rotated",
                    name.text);
        loader->failed = true;
    }
    if (!rotated || loader->failed) {
        return (Rotation){0};
    }
    Rotation rotation = find_rotation(loader, columns);
    if (role == &ROLE_DELTA_OUTPUT) {
        regroup_heads(loader, &rotation);
    }
    return rotation;
}
