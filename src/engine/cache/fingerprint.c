#include "engine/cache/fingerprint.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/numbers.h"

enum {
    READ_SIZE = 1 << 20,
    PROBE_ROWS = 3,
};

// ---- The files ----

static const char *next_path(const ModelFiles *files, const char *path) {
    path = path == NULL ? files->paths.data : path + strlen(path) + 1;
    return path < files->paths.data + files->paths.length ? path : NULL;
}

static bool identify(const ModelFiles *files, PrefixKey *identity, size_t *size, Error *error) {
    *identity = (PrefixKey){0};
    *size = 0;
    for (const char *path = next_path(files, NULL); path != NULL; path = next_path(files, path)) {
        struct stat status;
        if (stat(path, &status) != 0) {
            return error_from_errno(error, "%s", path);
        }
        int64_t facts[] = {(int64_t)status.st_dev, (int64_t)status.st_ino, status.st_size,
                           file_modified_time(&status), file_changed_time(&status)};
        int32_t words[2 * COUNT_OF(facts)];
        memcpy(words, facts, sizeof words);
        *identity = prefix_key(*identity, words, COUNT_OF(words));
        *size += (size_t)status.st_size;
    }
    return true;
}

bool model_files_find(ModelFiles *files, const Checkpoint *checkpoint, Error *error) {
    for (int index = 0; index < checkpoint_file_count(checkpoint); index++) {
        buffer_append_text(&files->paths, checkpoint_file_path(checkpoint, index));
        buffer_append_byte(&files->paths, '\0');
    }
    if (checkpoint_config(checkpoint) != NULL) {
        buffer_printf(&files->paths, "%s/config.json", checkpoint_folder(checkpoint));
        buffer_append_byte(&files->paths, '\0');
    }
    return buffer_check(&files->paths, error) && identify(files, &files->identity, &files->size, error);
}

void model_files_free(ModelFiles *files) {
    buffer_free(&files->paths);
}

// Reading, unlike mapping, adds nothing to the process's own memory.
static bool hash_file(const char *path, const atomic_bool *abandon, uint8_t *bytes, XXH3_state_t *state,
                      Error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = descriptor >= 0 ? READ_SIZE : -1;
    while (count > 0 && !*abandon) {
        count = read(descriptor, bytes, READ_SIZE);
        XXH3_64bits_update(state, bytes, count > 0 ? (size_t)count : 0);
    }
    bool whole = count == 0 || error_from_errno(error, "%s", path);
    if (descriptor >= 0) {
        close(descriptor);
    }
    return whole;
}

bool model_files_hash(const ModelFiles *files, const atomic_bool *abandon, uint64_t *hash, Error *error) {
    uint8_t *bytes = malloc(READ_SIZE);
    XXH3_state_t *state = XXH3_createState();
    bool sound =
        (bytes != NULL && state != NULL && XXH3_64bits_reset(state) == XXH_OK) || error_out_of_memory(error);
    for (const char *path = next_path(files, NULL); sound && path != NULL; path = next_path(files, path)) {
        sound = hash_file(path, abandon, bytes, state, error);
    }
    *hash = sound ? XXH3_64bits_digest(state) : 0;
    XXH3_freeState(state);
    free(bytes);

    PrefixKey identity;
    size_t size = 0;
    return sound && identify(files, &identity, &size, error) &&
           (memcmp(&identity, &files->identity, sizeof identity) == 0 ||
            error_set(error, ERROR_SYSTEM, "the model's files have changed since they were opened"));
}

// ---- The arithmetic ----

typedef struct Witness {
    Store *store; // the last layer's of one kind, which depends on all that came before; or NULL
    uint8_t *bytes;
} Witness;

static bool clear_witness(const Runtime *runtime, StoreKind kind, Witness *witness, Error *error) {
    for (int layer = 0; layer < runtime->description.layer_count; layer++) {
        if (runtime->description.layers[layer].kind == kind) {
            witness->store = model_store(runtime->model, layer);
        }
    }
    if (witness->store == NULL) {
        return true;
    }
    witness->bytes = memory_allocate(witness->store->unit_size, 1, error);
    return witness->bytes != NULL &&
           runtime->backend->ops->restore_unit(runtime->backend, witness->store, 0, witness->bytes, error);
}

static bool hash_witness(Backend *backend, const Witness *witness, uint64_t *hash, Error *error) {
    if (witness->store == NULL) {
        return true;
    }
    bool saved = backend->ops->save_unit(backend, witness->store, 0, witness->bytes, error);
    *hash = XXH3_64bits_withSeed(witness->bytes, witness->store->unit_size, *hash);
    return saved;
}

static bool run_probe(const Runtime *runtime, Error *error) {
    const StepLimits *limits = &runtime->backend->options.limits;
    int rows = min_int(PROBE_ROWS, min_int(limits->generated_rows, limits->context));
    int32_t tokens[PROBE_ROWS];
    Position positions[PROBE_ROWS];
    for (int row = 0; row < PROBE_ROWS; row++) {
        tokens[row] = runtime->description.vocabulary / (row + 2);
        positions[row] = (Position){{row, row, row}};
    }
    Run run = {.row_count = rows, .pages = (const int32_t[]){0}, .kind = RUN_GENERATED, .commits = true};
    Step step = {.runs = &run, .run_count = 1, .row_count = rows, .tokens = tokens, .positions = positions};
    return model_step(runtime->model, &step, NULL, error);
}

bool fingerprint_arithmetic(const Runtime *runtime, uint64_t *hash, Error *error) {
    Backend *backend = runtime->backend;
    // The name says which kernels run, up to the comma after which the threads are counted.
    *hash = XXH3_64bits(DUNLIN_VERSION, strlen(DUNLIN_VERSION));
    *hash = XXH3_64bits_withSeed(backend->name, strcspn(backend->name, ","), *hash);
    Witness page = {0};
    Witness state = {0};
    bool sound = clear_witness(runtime, STORE_PAGES, &page, error) &&
                 clear_witness(runtime, STORE_STATES, &state, error) && run_probe(runtime, error) &&
                 hash_witness(backend, &page, hash, error) && hash_witness(backend, &state, hash, error);
    free(page.bytes);
    free(state.bytes);
    return sound;
}
