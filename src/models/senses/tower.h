// The vision transformer that all eyes are built on. It cuts a picture into patches, gives each a learned
// place, and lets them all attend to each other. An eye then makes one row of each square group of patches.
//
// Patches are taken group by group, so that a group's rows lie together.
#pragma once

#include "models/encoders/blocks.h"
#include "models/senses/sense.h"

enum {
    TOWER_MOST_LAYERS = 64,
    TOWER_MOST_FRAMES = 2,
    TOWER_MOST_PATCHES = 1 << 16,
    TOWER_LARGEST_GRID = 128,
};

// An eye's settings, from config.json and the processor's files or from an mmproj file. Owns the files.
typedef struct EyeSettings {
    Settings model;
    Settings picture;
    Settings video;
    Json *files[3];
} EyeSettings;

// The caller closes them in any case. Closing returns false if any setting was at fault.
void eye_settings_open(EyeSettings *settings, const Checkpoint *checkpoint, Error *error);
bool eye_settings_close(EyeSettings *settings);

// Where an eye's tensors are: the first of `prefixes`, which ends with NULL, under which there is `name`. An
// mmproj file must instead have a projector of this type, and gives "". NULL if the eye is not there.
const char *eye_find(const Checkpoint *checkpoint, const char *const *prefixes, const char *name,
                     const char *projector);

// All that the settings say about a tower. It has no padding, and so can be hashed.
typedef struct TowerShape {
    EncoderShape encoder;
    int layer_count;
    int patch_size; // pixels, each way
    int frames;     // that a patch spans
    int group;      // patches, each way
    int grid;       // learned places, each way
    int side; // pixels, each way, if all pictures have one size. Those past the last patch are not seen.
    PictureFilter filter;
    float mean[PICTURE_CHANNELS];
    float deviation[PICTURE_CHANNELS];
} TowerShape;

// Reads all but `frames`, `group`, `grid` and `side`. The keys are config.json's.
TowerShape tower_read_shape(EyeSettings *settings, const char *layers_key, const char *heads_key,
                            PictureFilter usual_filter);

typedef struct TowerNames {
    const char *patches;
    const char *places;
    const char *layers;
    EncoderNames layer;
    const char *last_norm;
} TowerNames;

// Owns its arrays, and the back end all else.
typedef struct Tower {
    TowerShape shape; // outlives tower_free
    Linear patches;
    EncoderLayer layers[TOWER_MOST_LAYERS];
    LayerNorm last_norm;
    EncoderStream stream;
    Rows *brought;    // each patch's pixels and then its place
    Rows *pixels;     // an operand
    Vector *gathered; // these two only if groups are joined
    Rows *joined;

    float levels[PICTURE_CHANNELS][256];
    float *places; // [grid][grid][hidden size]
    float *inputs; // for `brought`
    int32_t *tokens;
    Position *positions; // (0, line, column)
    int32_t *pages;
    Run run;
    Step step;
} Tower;

// Takes the tensors of a tower that has its shape. In safetensors they have these names after `prefix`.
// Leaves the source at that prefix.
void tower_load(Tower *tower, Source *source, const char *prefix, const TowerNames *names, int most_patches);

// Makes what tower_join needs.
void tower_load_joining(Tower *tower, Source *source, int most_patches);

// Sets the sense's limits, size and identity, once all its tensors have been through `source`.
void tower_describe(const Tower *tower, const Source *source, int most_patches, Sense *sense);

void tower_free(Tower *tower);

// A rectangle of whole groups, in pictures of one size. Borrowed.
typedef struct View {
    const Picture *frames[TOWER_MOST_FRAMES];
    int left; // in pixels
    int top;
    int columns; // of groups
    int lines;
} View;

// Begins a step, and embeds the view's patches.
void tower_begin(Tower *tower, const View *view);

// Runs the layers from `first` to before `end`. The step is over if this fails.
bool tower_run(Tower *tower, int first, int end, const atomic_bool *abandon, Error *error);

// Puts each group's rows side by side in one row of `joined`, and narrows the step to those.
void tower_join(Tower *tower, const Rows *patches);

// Ends the step, and reads its first `count` rows.
bool tower_finish(Tower *tower, const Rows *rows, int count, float *values, Error *error);

// Begins a step of `count` rows that have nothing to do with patches, and puts `values` in `rows`.
void tower_begin_rows(Tower *tower, const float *values, int count, Rows *rows);
