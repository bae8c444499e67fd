//     x = join(norm(embedding of the follower), norm(hidden))
//     x += attention(norm(x))
//     x += feed_forward(norm(x))
//     hidden = norm(x)
#include "models/mtp.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "models/parts.h"

struct Mtp {
    ModelParts model;
    Store *const *pages;

    Norm embedding_norm;
    Norm hidden_norm;
    const Matrix *join;
    Attention attention;
    FeedForward feed_forward;
    Norm final_norm;
    Ranker ranker;

    Stream stream; // the model's, but for the hidden rows
    Rows *joined;
};

// ---- Running ----

static void normalize(const Mtp *head, Columns input, Norm norm, int output_first) {
    TransformOp op = transform_of(head->stream.hidden, head->joined);
    op.input = input;
    op.norm = norm;
    op.output_first = output_first;
    head->stream.backend->ops->transform(head->stream.backend, &op);
}

// Makes the stream out of the step's tokens and `hidden`, which is yet to go through `final_norm`. It may be
// the stream itself, as the last step left it.
static void enter(const Mtp *head, const Rows *hidden, Norm final_norm) {
    const Stream *stream = &head->stream;
    Backend *backend = stream->backend;
    int width = hidden->width;
    normalize(head, (Columns){hidden, 0}, final_norm, width);
    normalize(head, (Columns){head->joined, width}, head->hidden_norm, width);
    backend->ops->embed(backend, head->model.embedding, stream->hidden);
    normalize(head, (Columns){stream->hidden, 0}, head->embedding_norm, 0);
    MatmulOp join = {
        .input = head->joined,
        .part_count = 1,
        .parts = {{.matrix = head->join, .output = stream->hidden}},
    };
    backend->ops->matmul(backend, &join);
}

bool mtp_follow(Mtp *head, const Step *step, const int32_t *followers, Error *error) {
    Backend *backend = head->stream.backend;
    Step shifted = {
        .runs = step->runs,
        .run_count = step->run_count,
        .row_count = step->row_count,
        .tokens = followers,
        .positions = step->positions,
    };
    backend->ops->begin(backend, &shifted);
    enter(head, head->model.stream.hidden, head->model.final_norm);
    attention_run_part(&head->attention, &head->stream, *head->pages, ATTENTION_WRITES);
    return backend->ops->finish(backend, NULL, error);
}

bool mtp_read_input(const Mtp *head, int row, float *values, Error *error) {
    Backend *backend = head->stream.backend;
    return backend->ops->read_rows(backend, head->stream.hidden, row, 1, values, error);
}

static bool finish_guess(Mtp *head, const Step *step, Error *error) {
    Backend *backend = head->stream.backend;
    feed_forward_run(&head->feed_forward, &head->stream);
    ranker_run(&head->ranker, head->stream.hidden, head->final_norm);
    return backend->ops->finish(backend, NULL, error) &&
           ranker_read(&head->ranker, step->output_count, error);
}

// The row's page may be shared by now.
bool mtp_guess_first(Mtp *head, const Step *step, Error *error) {
    Backend *backend = head->stream.backend;
    backend->ops->begin(backend, step);
    backend->ops->embed(backend, head->model.embedding, head->stream.hidden);
    attention_run_part(&head->attention, &head->stream, *head->pages, ATTENTION_READS);
    return finish_guess(head, step, error);
}

bool mtp_guess_further(Mtp *head, const Step *step, Error *error) {
    head->stream.backend->ops->begin(head->stream.backend, step);
    enter(head, head->stream.hidden, head->final_norm);
    attention_run(&head->attention, &head->stream, *head->pages);
    return finish_guess(head, step, error);
}

Candidates mtp_candidates(const Mtp *head, int output) {
    return ranker_candidates(&head->ranker, output);
}

// ---- Loading ----

typedef struct Prefix {
    char text[24];
} Prefix;

// GGUF makes the head one more block.
static Prefix prefix_of(const Checkpoint *checkpoint, int layer_count) {
    Prefix prefix = {"mtp."};
    if (checkpoint_metadata(checkpoint) != NULL) {
        (void)snprintf(prefix.text, sizeof prefix.text, "blk.%d.", layer_count);
    }
    return prefix;
}

size_t mtp_size(const Checkpoint *checkpoint, const ModelDescription *model) {
    if (!text_starts_with(model->family, "qwen3_5")) {
        return 0;
    }
    Prefix prefix = prefix_of(checkpoint, model->layer_count);
    size_t size = 0;
    for (int index = 0; index < checkpoint_tensor_count(checkpoint); index++) {
        const Tensor *tensor = checkpoint_tensor(checkpoint, index);
        size += text_starts_with(tensor->name, prefix.text) ? weights_size(&tensor->weights) : 0;
    }
    return size;
}

bool mtp_is_alone(const Checkpoint *checkpoint, const ModelDescription *model) {
    return checkpoint_metadata(checkpoint) != NULL && mtp_size(checkpoint, model) > 0 &&
           checkpoint_find(checkpoint, "blk.0.attn_norm.weight") == NULL;
}

static const TensorRole ROLE_MTP_EMBEDDING_NORM = {"pre_fc_norm_embedding", .gguf = "nextn.enorm",
                                                   .outside_layers = true, .values = VALUES_CENTRED};
static const TensorRole ROLE_MTP_HIDDEN_NORM = {"pre_fc_norm_hidden", .gguf = "nextn.hnorm",
                                                .outside_layers = true, .values = VALUES_CENTRED};
static const TensorRole ROLE_MTP_JOIN = {"fc", .gguf = "nextn.eh_proj", .outside_layers = true};
static const TensorRole ROLE_MTP_FINAL_NORM = {"norm", .gguf = "nextn.shared_head_norm",
                                               .outside_layers = true, .values = VALUES_CENTRED};

// Without a back end this checks every tensor and takes none.
static bool load_tensors(Mtp *head, const Checkpoint *checkpoint, Backend *backend, Error *error) {
    const Config *config = head->model.stream.config;
    int hidden = config->hidden_size;
    Prefix prefix = prefix_of(checkpoint, config->layer_count);
    Loader loader = loader_open(checkpoint, config, head->model.quirks, backend, error);
    loader.body_prefix = prefix.text;
    head->embedding_norm = load_norm(&loader, &ROLE_MTP_EMBEDDING_NORM, hidden);
    head->hidden_norm = load_norm(&loader, &ROLE_MTP_HIDDEN_NORM, hidden);
    head->join = load_matrix(&loader, &ROLE_MTP_JOIN, hidden, 2 * hidden);
    head->final_norm = load_norm(&loader, &ROLE_MTP_FINAL_NORM, hidden);
    if (loader.gguf) {
        loader.body_prefix = "";
        loader.layer = config->layer_count;
    }
    head->attention = attention_load(&loader);
    head->feed_forward = feed_forward_load(&loader);
    head->ranker = ranker_load(&loader, head->model.head, head->model.logits, USUAL_CANDIDATES);
    head->stream = head->model.stream;
    head->stream.hidden = load_rows(&loader, ROWS_VALUES, hidden);
    head->joined = load_rows(&loader, ROWS_VALUES, 2 * hidden);
    return !loader.failed;
}

Mtp *mtp_load(const Checkpoint *checkpoint, const Model *model, Store *const *pages, Error *error) {
    Mtp *head = memory_allocate(1, sizeof *head, error);
    if (head == NULL) {
        return NULL;
    }
    head->model = model_parts(model);
    head->pages = pages;
    if (load_tensors(head, checkpoint, NULL, error) &&
        load_tensors(head, checkpoint, head->model.stream.backend, error)) {
        return head;
    }
    mtp_free(head);
    error_write_prefix(error, "%s", checkpoint_path(checkpoint));
    return NULL;
}

void mtp_free(Mtp *head) {
    if (head != NULL) {
        ranker_free(&head->ranker);
        free(head);
    }
}

LayerMemory mtp_memory(const Mtp *head) {
    return (LayerMemory){.kind = STORE_PAGES, .attention = head->stream.config->attention};
}
