#include "models/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "models/cold_pages.h"
#include "models/family.h"
#include "models/parts.h"

struct Model {
    const Family *family;
    Config config;
    bool head_is_tied;
    bool is_body; // it has no head, and a step ends with the final norm
    ModelDescription description;

    const Matrix *embedding;
    void *memory; // owned; of the family's own type
    Norm final_norm;
    const Matrix *head;

    Stream stream;
    Rows *logits;
    int logit_rows; // that the last step left
    Store *stores[MODEL_MAX_LAYERS];
    SideStores sides;
    Rider rider;
    Streaming streaming;
    Error *failures; // owned: for a step that brings none
};

// ---- Describing and loading ----

#define LIST_FAMILY(name) &FAMILY_##name,
static const Family *const FAMILIES[] = {EACH_FAMILY(LIST_FAMILY)};

static bool is_model_type(const char *type, const char *name) {
    return name && text_starts_with(type, name) &&
           (type[strlen(name)] == '\0' || strcmp(type + strlen(name), "_text") == 0);
}

static bool is_of_family(const Settings *settings, const Family *family) {
    if (settings->metadata) {
        return family->architecture && strcmp(settings->family, family->architecture) == 0;
    }
    return is_model_type(settings->family, family->name) ||
           is_model_type(settings->family, family->other_name);
}

static bool refuse_family(const char *name, Error *error) {
    Buffer known = {0};
    for (size_t index = 0; index < COUNT_OF(FAMILIES); index++) {
        buffer_printf(&known, index > 0 ? ", %s" : "%s", FAMILIES[index]->name);
    }
    error_write(error, ERROR_UNSUPPORTED, "the model's family is \"%.64s\", and Dunlin runs %s", name,
                buffer_text(&known));
    buffer_free(&known);
    return false;
}

static bool configure(Model *model, const Checkpoint *checkpoint, Error *error) {
    Settings settings;
    if (!settings_open(checkpoint, &settings, error)) {
        return false;
    }
    for (size_t index = 0; index < COUNT_OF(FAMILIES); index++) {
        if (is_of_family(&settings, FAMILIES[index])) {
            model->family = FAMILIES[index];
        }
    }
    if (!model->family) {
        return refuse_family(settings.family, error);
    }
    model->memory = memory_allocate(1, model->family->memory_size, error);
    if (!model->memory) {
        return false;
    }
    model->family->configure(&settings, &model->config, model->memory);
    if (settings.failed) {
        return false;
    }

    Loader files = loader_open(checkpoint, &model->config, model->family->quirks, NULL, error);
    model->head_is_tied = settings.head_may_be_tied && loader_row_count(&files, &ROLE_HEAD) == 0;
    if (model->config.vocabulary == 0) {
        model->config.vocabulary = min_int(loader_row_count(&files, &ROLE_EMBEDDING), MAX_VOCABULARY);
    }
    return true;
}

static void describe(Model *model, const Loader *loader) {
    const Config *config = &model->config;
    model->description = (ModelDescription){
        .family = model->family->name,
        .vocabulary = config->vocabulary,
        .hidden_size = config->hidden_size,
        .trained_context = config->rotary.context,
        .stretches = !config->rotary.is_scaled && loader_row_count(loader, &ROLE_ROTARY_DIVISORS) == 0,
        .parameter_count = loader->parameter_count,
        .weight_size = loader->weight_size,
        .experts = config->experts,
        .expert_size = loader->expert_size,
        .table_size = loader->table_size,
        .layer_count = config->layer_count,
    };
    memcpy(model->description.layers, config->layers, sizeof config->layers);
}

// Without a back end this checks every tensor and takes none.
static bool load_tensors(Model *model, const Checkpoint *checkpoint, Backend *backend, Error *error) {
    const Config *config = &model->config;
    Loader loader = loader_open(checkpoint, config, model->family->quirks, backend, error);
    loader.streaming = &model->streaming;
    if (backend) {
        model->failures = memory_allocate((size_t)backend->options.limits.runs, sizeof(Error), error);
        loader.failed = !model->failures;
    }
    model->embedding = load_matrix(&loader, &ROLE_EMBEDDING, config->vocabulary, config->hidden_size);
    model->family->load(&loader, model->memory);
    model->final_norm = block_norm_load(&loader, &ROLE_FINAL_NORM);
    model->head = model->head_is_tied || model->is_body
                      ? model->embedding
                      : load_matrix(&loader, &ROLE_HEAD, config->vocabulary, config->hidden_size);
    model->stream = stream_load(&loader);
    model->stream.sides = &model->sides;
    model->logits = model->is_body ? NULL : load_rows(&loader, ROWS_OUTPUTS, config->vocabulary);
    describe(model, &loader);
    return !loader.failed;
}

// All is checked first, so that a bad last tensor is not found minutes into loading.
static Model *open_model(const Checkpoint *checkpoint, Backend *backend, bool is_body,
                         StreamingOptions options, Error *error) {
    Model *model = memory_allocate(1, sizeof *model, error);
    if (model) {
        model->is_body = is_body;
        model->streaming.options = options;
    }
    if (model && configure(model, checkpoint, error) && load_tensors(model, checkpoint, NULL, error) &&
        (!backend || load_tensors(model, checkpoint, backend, error))) {
        return model;
    }
    model_free(model);
    error_write_prefix(error, "%s", checkpoint_path(checkpoint));
    return NULL;
}

bool model_describe(const Checkpoint *checkpoint, ModelDescription *description, Error *error) {
    Model *model = open_model(checkpoint, NULL, false, (StreamingOptions){0}, error);
    if (!model) {
        return false;
    }
    *description = model->description;
    model_free(model);
    return true;
}

Model *model_load(const Checkpoint *checkpoint, Backend *backend, Error *error) {
    return open_model(checkpoint, backend, false, (StreamingOptions){0}, error);
}

Model *model_load_streaming(const Checkpoint *checkpoint, Backend *backend, StreamingOptions options,
                            Error *error) {
    return open_model(checkpoint, backend, false, options, error);
}

const Streaming *model_streaming(const Model *model) {
    return &model->streaming;
}

Model *model_load_body(const Checkpoint *checkpoint, Backend *backend, Error *error) {
    return open_model(checkpoint, backend, true, (StreamingOptions){0}, error);
}

const Rows *model_hidden(const Model *model) {
    return model->stream.hidden;
}

void model_free(Model *model) {
    if (model) {
        streaming_free(&model->streaming);
        free(model->failures);
        if (model->memory && model->family->release) {
            model->family->release(model->memory);
        }
        cold_pages_free(model->sides.cold);
        free(model->sides.tokens);
        free(model->memory);
        free(model);
    }
}

const ModelDescription *model_description(const Model *model) {
    return &model->description;
}

bool model_stretch(Model *model, int factor, Error *error) {
    rotary_stretch(&model->config.rotary, factor);
    Loader loader = {.backend = model->stream.backend, .error = error, .body_prefix = ""};
    model->stream.rope = load_plain_rope(&loader, &model->config.rotary);
    return !loader.failed;
}

// ---- What the layers remember ----

StoreSet model_stores(Model *model) {
    return (StoreSet){model->stream.backend, model->description.layers, model->description.layer_count,
                      model->stores, &model->sides};
}

bool model_create_stores(Model *model, int page_count, int slot_count, Error *error) {
    StoreSet set = model_stores(model);
    return stores_create(&set, page_count, slot_count, error);
}

// ---- Drafts ----

ModelParts model_parts(const Model *model) {
    return (ModelParts){
        .stream = model->stream,
        .quirks = model->family->quirks,
        .embedding = model->embedding,
        .final_norm = model->final_norm,
        .head = model->head,
        .logits = model->logits,
    };
}

void model_carry(Model *model, Rider rider) {
    model->rider = rider;
}

// ---- One step ----

static bool check_tokens(const Model *model, const Step *step, Error *error) {
    int vocabulary = model->config.vocabulary;
    for (int row = 0; row < step->row_count; row++) {
        int32_t token = step->tokens[row];
        bool embedded = token == TOKEN_EMBEDDED && step->embeddings;
        if (embedded && model->config.needs_tokens) {
            return error_set(error, ERROR_UNSUPPORTED, "this model reads only tokens, and no embeddings");
        }
        if (!embedded && (token < 0 || token >= vocabulary)) {
            return error_set(error, ERROR_INVALID, "token %d is outside the model's vocabulary of %d", token,
                             vocabulary);
        }
    }
    return true;
}

static void run_head(const Model *model, const Step *step) {
    Backend *backend = model->stream.backend;
    MatmulOp head = {
        .input = model->stream.hidden,
        .norm = model->final_norm,
        .mode = MATMUL_STORE,
        .part_count = 1,
        .parts = {{.matrix = model->head, .output = model->logits}},
    };
    backend->ops->matmul(backend, &head);
    if (model->family->adjust_logits) {
        model->family->adjust_logits(model->memory, &model->stream, model->logits);
    }
    if (step->samplings) {
        backend->ops->sample(backend, model->logits);
    }
}

static void show_layer(const Model *model, int layer) {
    const Stream *stream = &model->stream;
    const Rider *rider = &model->rider;
    if (rider->listens && rider->listens(rider->context, layer)) {
        const Rows *shown = model->family->show ? model->family->show(model->memory, stream) : stream->hidden;
        rider->after_layer(rider->context, layer, shown);
    }
}

static bool run_step(Model *model, const Step *step, int32_t *tokens, Error *error) {
    model->logit_rows = 0;
    if (!check_tokens(model, step, error)) {
        return false;
    }
    model->stream.step = step;
    const Stream *stream = &model->stream;
    Backend *backend = stream->backend;
    backend->ops->begin(backend, step);
    backend->ops->embed(backend, model->embedding, stream->hidden);
    if (model->family->begin) {
        model->family->begin(model->memory, stream);
    }
    for (int layer = 0; layer < model->config.layer_count; layer++) {
        model->family->run_layer(model->memory, layer, stream, model->stores[layer]);
        show_layer(model, layer);
    }
    if (model->family->end) {
        model->family->end(model->memory, stream);
    }
    if (model->is_body) {
        TransformOp last = transform_of(stream->hidden, stream->hidden);
        last.norm = model->final_norm;
        backend->ops->transform(backend, &last);
    } else if (step->output_count > 0) {
        run_head(model, step);
    }
    if (!backend->ops->finish(backend, tokens, error)) {
        return false;
    }
    model->logit_rows = step->output_count;
    return true;
}

bool model_step(Model *model, const Step *step, int32_t *tokens, Error *error) {
    Step watched = *step;
    watched.failures = step->failures ? step->failures : model->failures;
    for (int run = 0; run < step->run_count; run++) {
        watched.failures[run].kind = ERROR_NONE;
    }
    if (!run_step(model, &watched, tokens, error)) {
        return false;
    }
    for (int run = 0; !step->failures && run < step->run_count; run++) {
        if (watched.failures[run].kind != ERROR_NONE) {
            *error = watched.failures[run];
            return false;
        }
    }
    return true;
}

bool model_read_hidden(Model *model, int row, float *values, Error *error) {
    Backend *backend = model->stream.backend;
    return backend->ops->read_rows(backend, model->stream.hidden, row, 1, values, error);
}

bool model_draw(Model *model, const Step *step, int32_t *tokens, Error *error) {
    Backend *backend = model->stream.backend;
    backend->ops->begin(backend, step);
    backend->ops->embed(backend, model->embedding, model->stream.hidden);
    run_head(model, step);
    bool finished = backend->ops->finish(backend, tokens, error);
    model->logit_rows = finished ? step->output_count : 0;
    return finished;
}

bool model_replay(Model *model, Run run, Error *error) {
    if (run.replayed == 0 || !model->family->replay_layer) {
        return true;
    }
    run.row_count = 0;
    run.kind = RUN_GENERATED;
    run.commits = true;
    Step step = {.runs = &run, .run_count = 1};
    Backend *backend = model->stream.backend;
    backend->ops->begin(backend, &step);
    for (int layer = 0; layer < model->config.layer_count; layer++) {
        if (model->config.layers[layer].kind == STORE_STATES) {
            model->family->replay_layer(model->memory, layer, &model->stream, model->stores[layer]);
        }
    }
    return backend->ops->finish(backend, NULL, error);
}

bool model_read_logits(Model *model, int first, int count, float *logits, Error *error) {
    if (first < 0 || count < 0 || count > model->logit_rows - first) {
        return error_set(error, ERROR_INVALID, "the last step has only %d rows of logits", model->logit_rows);
    }
    Backend *backend = model->stream.backend;
    return count == 0 || backend->ops->read_rows(backend, model->logits, first, count, logits, error);
}
