// Flash Next's table of n-grams, and the constants of its hash.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "models/loader_internal.h"

DiskTable load_ngram_table(Loader *loader, int row_size) {
    // transformers' shards, MLX's, and no shards.
    static const char *const STEMS[] = {".shard_", ".shards.", ""};
    Name stem = {"per_layer_token_embd"};
    for (size_t index = 0; !loader->gguf && index < COUNT_OF(STEMS); index++) {
        stem = loader_layer_name(loader, "ple.ple_embedding.ngram_embedding", STEMS[index]);
        char first[sizeof stem.text + 16];
        snprintf(first, sizeof first, "%s0.weight", stem.text);
        if (checkpoint_find(loader->checkpoint, first)) {
            break;
        }
    }
    return load_disk_table(loader, stem.text, ".weight", row_size);
}

static bool read_listed(const Loader *loader, const char *key, int count, int64_t *values) {
    int found = 0;
    int64_t *listed = metadata_integers(checkpoint_metadata(loader->checkpoint), key, &found, loader->error);
    bool fits = listed && found == count;
    if (fits) {
        memcpy(values, listed, (size_t)count * sizeof *values);
    }
    free(listed);
    return fits ||
           error_set(loader->error, ERROR_INVALID, "the setting %s must be a list of %d items", key, count);
}

// Only a loader with a back end may touch a tensor's data.
static bool read_stored(const Loader *loader, const char *ending, int count, int64_t *values) {
    Name name = loader_layer_name(loader, "ple.ple_embedding.", ending);
    const Tensor *tensor = checkpoint_find(loader->checkpoint, name.text);
    if (!tensor || !tensor->foreign_type || strcmp(tensor->foreign_type, "I64") != 0 || tensor->rank != 1 ||
        tensor->shape[0] != count) {
        return error_set(loader->error, ERROR_INVALID, "there must be a tensor %s of %d 64-bit integers",
                         name.text, count);
    }
    if (loader->backend) {
        memcpy(values, tensor->weights.data, (size_t)count * sizeof *values);
    }
    return true;
}

static void load_constants(Loader *loader, const char *ending, const char *key, int count, int64_t *values) {
    loader->failed = loader->failed || !(loader->gguf ? read_listed(loader, key, count, values)
                                                      : read_stored(loader, ending, count, values));
}

NgramHash load_ngram_hash(Loader *loader, int heads, int64_t table_rows) {
    NgramHash hash = {0};
    load_constants(loader, "layer_multipliers", "qwen4exp.ple.layer_multipliers", NGRAM_TOKENS,
                   hash.multipliers);
    load_constants(loader, "ngram_heads_offsets", "qwen4exp.ple.head_offsets", heads, hash.offsets);
    load_constants(loader, "ngram_heads_vocab_sizes", "qwen4exp.ple.head_vocab_sizes", heads, hash.sizes);
    for (int head = 0; head < heads && !loader->failed && (loader->gguf || loader->backend); head++) {
        if (hash.offsets[head] < 0 || hash.sizes[head] < 1 ||
            hash.sizes[head] > table_rows - hash.offsets[head]) {
            error_write(loader->error, ERROR_INVALID,
                        "head %d of the n-gram table lies outside its %lld rows", head,
                        (long long)table_rows);
            loader->failed = true;
        }
    }
    return hash;
}
