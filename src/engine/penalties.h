// A request's penalties and biases, as the list of logit changes that a step takes. The list is kept up to
// date token by token, so a step costs the same however long the reply has grown.
#pragma once

#include "backend/step.h"
#include "engine/request.h"
#include "text/tokenizer.h"

typedef struct TokenTally TokenTally;

// Owns its arrays. They are NULL if the request changes no logit.
typedef struct Penalties {
    SamplingSettings settings;
    LogitChange *changes;
    int change_count;
    TokenTally *tallies; // one for each change
    int32_t *places;     // [vocabulary]: 1 + the index of the token's change, or 0
} Penalties;

// The longest that the list can grow.
int penalties_most_changes(int vocabulary, int reply_length);

// The request's tokens are all below `vocabulary`. The caller frees `penalties` whether or not this succeeds.
bool penalties_init(Penalties *penalties, const Request *request, const Tokenizer *tokenizer, int vocabulary,
                    int reply_length, Error *error);
void penalties_free(Penalties *penalties);

// What the list makes of one token's logit.
float penalties_apply(const Penalties *penalties, int32_t token, float logit);

// The last of the sequence's `count` tokens has just been drawn.
void penalties_advance(Penalties *penalties, const int32_t *tokens, int count);

// Takes back the advances from `count` tokens down to `earlier_count`, when the list was `change_count` long.
void penalties_retreat(Penalties *penalties, const int32_t *tokens, int count, int earlier_count,
                       int change_count);
