// A tensor's role says what each format calls it, and how it is stored. Those of the shared blocks are here.
// A family defines any others in its own file.
#pragma once

#include <stdbool.h>

// How a vector's stored values differ from those that ops take.
typedef enum StoredValues {
    VALUES_PLAIN,
    VALUES_CENTRED,  // less 1, where the file's quirks say so
    VALUES_WIDENED,  // times the root of the hidden size
    VALUES_LOG_RATE, // in safetensors, the logarithm of their negative
} StoredValues;

typedef struct TensorRole {
    const char *safetensors; // NULL if the format has no such tensor
    const char *gguf;
    bool outside_layers; // else the name follows that of the loader's layer
    bool bare;           // no ".weight" follows
    bool is_table;       // its rows are looked up, and not multiplied
    StoredValues values;
    const struct TensorRole *gate; // borrowed; of an up matrix, the gate that must be rotated as it is
} TensorRole;

typedef struct GatedRoles {
    TensorRole gate;
    TensorRole up;
    TensorRole down;
} GatedRoles;

extern const TensorRole ROLE_EMBEDDING;
extern const TensorRole ROLE_FINAL_NORM;
extern const TensorRole ROLE_HEAD;
extern const TensorRole ROLE_ROTARY_DIVISORS;

extern const TensorRole ROLE_MIXER_NORM;
extern const TensorRole ROLE_QUERY;
extern const TensorRole ROLE_KEY;
extern const TensorRole ROLE_VALUE;
extern const TensorRole ROLE_QUERY_NORM;
extern const TensorRole ROLE_KEY_NORM;
extern const TensorRole ROLE_ATTENTION_OUTPUT;

extern const TensorRole ROLE_DELTA_MIXED;
extern const TensorRole ROLE_DELTA_GATE;
extern const TensorRole ROLE_DELTA_DECAY;
extern const TensorRole ROLE_DELTA_STRENGTH;
extern const TensorRole ROLE_DELTA_TAPS;
extern const TensorRole ROLE_DELTA_DECAY_RATE;
extern const TensorRole ROLE_DELTA_DECAY_BIAS;
extern const TensorRole ROLE_DELTA_NORM;
extern const TensorRole ROLE_DELTA_OUTPUT;

extern const TensorRole ROLE_FEED_FORWARD_NORM;
extern const TensorRole ROLE_ROUTER;
extern const TensorRole ROLE_SHARED_SCORE;
extern const GatedRoles ROLES_DENSE_UNIT;
extern const GatedRoles ROLES_SHARED_UNIT; // the expert that all rows share
