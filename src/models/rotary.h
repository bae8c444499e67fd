// Rotary position embeddings: from a configuration to the turning rate of each pair of a head.
#pragma once

#include "backend/step.h"
#include "models/settings.h"

enum {
    ROTARY_MAX_PAIRS = 256,
    MAX_CONTEXT = 1 << 24, // a float holds every position up to here
};

typedef struct Rotary {
    int pairs;
    float frequencies[ROTARY_MAX_PAIRS]; // radians a token, with any scaling applied
    float axes[ROTARY_MAX_PAIRS];        // which axis of the position each pair follows
    float magnitude;
    double theta;
    bool is_scaled;
    int context; // the tokens that the model was trained on, or that its scaling reaches
} Rotary;

// Without scaling or a context.
Rotary rotary_plain(int pairs, double theta);

double rotary_read_theta(Settings *settings, Key key, double fallback);

// `share` is the part of a head that turns if the settings do not say. Every pair follows the first axis.
void rotary_read(Settings *settings, int head_size, double share, Rotary *rotary);

// Applies YaRN with its usual settings to frequencies that are not scaled yet.
void rotary_stretch(Rotary *rotary, int factor);

// Deals the pairs to the axes in turn, until each has the count that `sections` gives. The first takes the
// rest.
void rotary_interleave_axes(Rotary *rotary, const int sections[POSITION_AXES]);
