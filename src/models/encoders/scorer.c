#include "models/encoders/scorer.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "models/settings.h"

// The first of the tensors that the file has, or NULL. The list ends with NULL.
static const Tensor *find_any(const Checkpoint *checkpoint, const char *const *names) {
    const Tensor *tensor = NULL;
    for (; tensor == NULL && *names != NULL; names++) {
        tensor = checkpoint_find(checkpoint, *names);
    }
    return tensor;
}

static bool refuse_labels(const Tensor *head, Error *error) {
    return error_set(error, ERROR_UNSUPPORTED,
                     "it sorts texts into %d classes, where a reranker gives one score", head->weights.rows);
}

bool scorer_load_bert(Scorer *scorer, const Checkpoint *checkpoint, int size, Error *error) {
    static const char *const NAMES[][4] = {
        {"bert.pooler.dense.weight", "bert.pooler.dense.bias", "classifier.weight", "classifier.bias"},
        {"cls.weight", "cls.bias", "cls.output.weight", "cls.output.bias"},
    };
    bool is_gguf = checkpoint_metadata(checkpoint) != NULL;
    const char *const *names = NAMES[is_gguf];
    const Tensor *head = checkpoint_find(checkpoint, names[2]);
    if (head != NULL && head->weights.rows > 1) {
        return refuse_labels(head, error);
    }
    if (is_gguf && checkpoint_find(checkpoint, names[0]) == NULL) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "its converter left out the pooler, without which the scores are wrong: use the "
                         "model's safetensors");
    }
    if (checkpoint_matrix(checkpoint, names[0], size, size, error) == NULL) {
        return false;
    }
    scorer->size = size;
    float *bias = NULL;
    float **parts[] = {&scorer->pooler, &scorer->pooler_bias, &scorer->weights, &bias};
    int counts[] = {size * size, size, size, 1};
    for (size_t part = 0; part < COUNT_OF(parts); part++) {
        *parts[part] = checkpoint_floats(checkpoint, names[part], counts[part], error);
        if (*parts[part] == NULL) {
            return false;
        }
    }
    scorer->bias = *bias;
    free(bias);
    return true;
}

// weights = the row `yes` less the row `no`, which is left out if negative.
static bool take_difference(Scorer *scorer, const Checkpoint *checkpoint, const Tensor *head, int yes, int no,
                            Error *error) {
    int rows = max_int(head->weights.rows, max_int(yes, no) + 1);
    const Weights *weights = checkpoint_matrix(checkpoint, head->name, rows, scorer->size, error);
    scorer->weights =
        weights != NULL ? memory_allocate(2 * (size_t)scorer->size, sizeof(float), error) : NULL;
    if (scorer->weights == NULL) {
        return false;
    }
    float *against = scorer->weights + scorer->size;
    weights_decode_row(weights, yes, scorer->weights);
    if (no >= 0) {
        weights_decode_row(weights, no, against);
    }
    for (int column = 0; column < scorer->size; column++) {
        scorer->weights[column] -= against[column];
    }
    return true;
}

bool scorer_load_qwen3(Scorer *scorer, const Checkpoint *checkpoint, const Tokenizer *tokenizer, int size,
                       Error *error) {
    static const char *const CUT_OUT[] = {"cls.output.weight", "score.weight", NULL};
    static const char *const HEADS[] = {"lm_head.weight", "output.weight", NULL};
    static const char *const TIED[] = {"model.embed_tokens.weight", "embed_tokens.weight",
                                       "token_embd.weight", NULL};
    scorer->size = size;
    Settings settings;
    if (!settings_open(checkpoint, &settings, error)) {
        return false;
    }
    // Converters cut the two rows out of the head, "yes" first in GGUF; or they keep only the difference.
    const Tensor *head = find_any(checkpoint, CUT_OUT);
    if (head != NULL) {
        int rows = head->weights.rows;
        return rows > (settings.metadata != NULL ? 2 : 1)
                   ? refuse_labels(head, error)
                   : take_difference(scorer, checkpoint, head, 0, rows == 2 ? 1 : -1, error);
    }
    head = find_any(checkpoint, HEADS);
    head = head == NULL && settings.head_may_be_tied ? find_any(checkpoint, TIED) : head;
    int32_t yes = tokenizer_find(tokenizer, "yes");
    int32_t no = tokenizer_find(tokenizer, "no");
    if (head == NULL || yes == TOKEN_NONE || no == TOKEN_NONE) {
        return error_set(error, ERROR_INVALID,
                         "a Qwen3 reranker needs a head, and the tokens \"yes\" and \"no\"");
    }
    return take_difference(scorer, checkpoint, head, yes, no, error);
}

void scorer_free(Scorer *scorer) {
    free(scorer->pooler);
    free(scorer->pooler_bias);
    free(scorer->weights);
}

static double dot(const float *first, const float *second, int count) {
    double sum = 0;
    for (int index = 0; index < count; index++) {
        sum += (double)first[index] * second[index];
    }
    return sum;
}

float scorer_run(const Scorer *scorer, const float *state) {
    if (scorer->pooler == NULL) {
        return (float)dot(scorer->weights, state, scorer->size);
    }
    double score = scorer->bias;
    for (int row = 0; row < scorer->size; row++) {
        const float *weights = scorer->pooler + (size_t)row * (size_t)scorer->size;
        score += scorer->weights[row] * tanh(dot(weights, state, scorer->size) + scorer->pooler_bias[row]);
    }
    return (float)score;
}
