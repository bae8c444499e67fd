// The fields that say how to draw a reply. They are spelled alike in every API, so all dialects share them.
#pragma once

#include "server/order.h"

// Bounds that the command line shares.
#define MAX_TEMPERATURE 100.0
#define MAX_PENALTY 2.0
#define MIN_REPETITION_PENALTY 0.01
#define MAX_REPETITION_PENALTY 10.0

// Temperature, top-k, top-p, min-p, the penalties, logit_bias, seed, the thinking budget, ignore_eos and
// cache_prompt.
bool settings_read_sampling(const ServedModel *model, const Json *body, Order *order, Error *error);

// A string or an array of strings, under the dialect's own `key`.
bool settings_read_stops(const Json *body, const char *key, Order *order, Error *error);

// A level's name, under the dialect's own `key`.
bool settings_read_effort(const Json *object, const char *key, Order *order, Error *error);
