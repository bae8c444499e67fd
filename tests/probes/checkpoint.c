// Prints a checkpoint's tensors, one a line, and writes their decoded values one after another.
#include "weights/checkpoint.h"

#include <stdio.h>
#include <stdlib.h>

static bool dump_tensor(const Checkpoint *checkpoint, const Tensor *tensor, FILE *output, Error *error) {
    const Weights *weights = &tensor->weights;
    bool is_foreign = tensor->foreign_type != NULL;
    printf("%s\t%s\t%zu\t", tensor->name, is_foreign ? "foreign" : weight_format(weights->type)->name,
           weights_size(weights));
    for (int axis = 0; axis < tensor->rank; axis++) {
        printf("%d ", tensor->shape[axis]);
    }
    printf("\n");
    if (is_foreign || output == NULL) {
        return true;
    }
    // Values must survive this.
    checkpoint_release(checkpoint, weights);
    int count = weights->rows * weights->columns;
    float *values = checkpoint_floats(checkpoint, tensor->name, count, error);
    bool written =
        values != NULL && (fwrite(values, sizeof *values, (size_t)count, output) == (size_t)count ||
                           error_from_errno(error, "cannot write the values"));
    free(values);
    return written;
}

static bool dump(const Checkpoint *checkpoint, const char *path, Error *error) {
    FILE *output = path[0] != '\0' ? fopen(path, "wb") : NULL;
    bool dumped = output != NULL || path[0] == '\0' || error_from_errno(error, "%s", path);
    for (int index = 0; dumped && index < checkpoint_tensor_count(checkpoint); index++) {
        dumped = dump_tensor(checkpoint, checkpoint_tensor(checkpoint, index), output, error);
    }
    if (output != NULL && fclose(output) != 0) {
        return error_from_errno(error, "%s", path);
    }
    return dumped;
}

int main(int count, char **words) {
    if (count != 7) {
        (void)fprintf(stderr, "usage: checkpoint MODEL VALUES QUANT KEEP_FOLDER THREADS MEMORY\n"
                              "VALUES and KEEP_FOLDER may be empty.\n");
        return 2;
    }
    Error error = {0};
    CheckpointOptions options = {.keep_folder = words[4][0] != '\0' ? words[4] : NULL,
                                 .pool = pool_create((int)strtol(words[5], NULL, 10), &error),
                                 .memory = strtoull(words[6], NULL, 10)};
    Checkpoint *checkpoint = NULL;
    if (options.pool != NULL && quant_parse(words[3], &options.quant, &error)) {
        checkpoint = checkpoint_open(words[1], &options, &error);
    }
    bool dumped = checkpoint != NULL && dump(checkpoint, words[2], &error);
    (void)fprintf(stderr, "%s\n", dumped ? checkpoint_notice(checkpoint) : error.message);
    checkpoint_close(checkpoint);
    pool_free(options.pool);
    return dumped ? 0 : 1;
}
