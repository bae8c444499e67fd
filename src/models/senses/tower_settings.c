#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numbers.h"
#include "models/senses/tower.h"

enum {
    WIDEST = 1 << 15,
    LARGEST_PATCH = 64,
};

// A file that is missing leaves all its settings as usual.
static Json *read_beside(const Checkpoint *checkpoint, const char *name, Settings *settings) {
    char *path = text_format(settings->error, "%s/%s", checkpoint_folder(checkpoint), name);
    bool is_there = path == NULL || path_exists(path);
    Json *file = path != NULL && is_there ? json_read_object(path, settings->error) : NULL;
    settings->failed |= is_there && file == NULL;
    free(path);
    return file;
}

void eye_settings_open(EyeSettings *settings, const Checkpoint *checkpoint, Error *error) {
    Settings plain = {.family = "clip", .metadata = checkpoint_metadata(checkpoint), .error = error};
    *settings = (EyeSettings){plain, plain, plain, {NULL}};
    const Json *config = checkpoint_config(checkpoint);
    if (config == NULL) {
        return;
    }
    const Json *thinker = json_member(config, "thinker_config");
    settings->model.scopes[0] = json_member(thinker != NULL ? thinker : config, "vision_config");
    settings->model.scopes[1] = config;
    Json **files = settings->files;
    files[0] = read_beside(checkpoint, "processor_config.json", &settings->model);
    files[1] = read_beside(checkpoint, "preprocessor_config.json", &settings->model);
    files[2] = read_beside(checkpoint, "video_preprocessor_config.json", &settings->model);
    settings->picture.scopes[0] = json_member(files[0], "image_processor");
    settings->picture.scopes[1] = files[1];
    settings->video.scopes[0] = json_member(files[0], "video_processor");
    settings->video.scopes[1] = files[2];
}

bool eye_settings_close(EyeSettings *settings) {
    for (size_t index = 0; index < COUNT_OF(settings->files); index++) {
        json_object_put(settings->files[index]);
    }
    return !settings->model.failed && !settings->picture.failed && !settings->video.failed;
}

const char *eye_find(const Checkpoint *checkpoint, const char *const *prefixes, const char *name,
                     const char *projector) {
    Error ignored;
    const Metadata *metadata = checkpoint_metadata(checkpoint);
    if (metadata != NULL) {
        const char *type = metadata_text(metadata, "clip.projector_type", &ignored);
        return type != NULL && strcmp(type, projector) == 0 ? "" : NULL;
    }
    Source source = {.checkpoint = checkpoint};
    for (; *prefixes != NULL; prefixes++) {
        source_enter(&source, "%s", *prefixes);
        if (source_find(&source, name, "weight") != NULL) {
            break;
        }
    }
    return *prefixes;
}

// One number for each channel, or a half for all.
static void read_channels(Settings *settings, const char *name, float least, float *values) {
    Error ignored;
    char key[48] = "clip.vision.";
    strncat(key, name, sizeof key - sizeof "clip.vision.");
    int count = 0;
    float *stored =
        settings->metadata != NULL ? metadata_floats(settings->metadata, key, &count, &ignored) : NULL;
    const Json *list = json_member(settings->scopes[0], name);
    list = list != NULL ? list : json_member(settings->scopes[1], name);
    for (int channel = 0; channel < PICTURE_CHANNELS; channel++) {
        values[channel] = stored == NULL && list == NULL ? 0.5F : NAN;
        if (stored != NULL && count == PICTURE_CHANNELS) {
            values[channel] = stored[channel];
        } else if (json_length(list) == PICTURE_CHANNELS) {
            values[channel] = (float)json_object_get_double(json_object_array_get_idx(list, (size_t)channel));
        }
        if (!(values[channel] >= least && values[channel] <= 1)) {
            settings_refuse(settings, KEY(name, key + strlen("clip.")), ERROR_INVALID,
                            "must be three numbers from %g to 1", (double)least);
        }
    }
    free(stored);
}

// The numbers are Pillow's.
static PictureFilter read_filter(Settings *settings, PictureFilter usual) {
    const PictureFilter filters[] = {usual, PICTURE_LANCZOS, PICTURE_BILINEAR, PICTURE_BICUBIC};
    return filters[settings_integer_or(settings, KEY("resample", NULL), 0, 1, 3)];
}

static EncoderShape read_encoder(Settings *settings, const char *heads_key) {
    EncoderShape shape = {.activation = encoder_read_activation(settings, "gelu_pytorch_tanh")};
    shape.hidden_size = settings_integer(settings, KEY("hidden_size", "vision.embedding_length"), 8, WIDEST);
    shape.feed_forward_size =
        settings_integer(settings, KEY("intermediate_size", "vision.feed_forward_length"), 8, WIDEST);
    Key epsilon = KEY("layer_norm_eps", "vision.attention.layer_norm_epsilon");
    shape.epsilon = (float)settings_number_or(settings, epsilon, 1e-6, 1e-30, 1);
    Key heads = KEY(heads_key, "vision.attention.head_count");
    shape.attention = encoder_read_heads(settings, heads, shape.hidden_size);
    return shape;
}

TowerShape tower_read_shape(EyeSettings *settings, const char *layers_key, const char *heads_key,
                            PictureFilter usual_filter) {
    Settings *model = &settings->model;
    TowerShape shape = {.encoder = read_encoder(model, heads_key)};
    shape.layer_count = settings_integer(model, KEY(layers_key, "vision.block_count"), 1, TOWER_MOST_LAYERS);
    shape.patch_size = settings_integer(model, KEY("patch_size", "vision.patch_size"), 1, LARGEST_PATCH);
    shape.filter = read_filter(&settings->picture, usual_filter);
    read_channels(&settings->picture, "image_mean", 0, shape.mean);
    read_channels(&settings->picture, "image_std", 1e-3F, shape.deviation);
    return shape;
}
