// Follows one reply, token by token, and applies its request's Cutoff. A zeroed Forcing changes nothing.
#pragma once

#include "engine/request.h"

typedef struct Forcing {
    Cutoff cutoff;   // without its array
    int32_t *tokens; // owned
    int seen;        // tokens of the reply
    int forced;      // of `tokens`; all of them once the cutoff can no longer apply
    bool opened;
} Forcing;

// The caller frees the zeroed `forcing` whether or not this succeeds.
bool forcing_init(Forcing *forcing, const Cutoff *cutoff, Error *error);
void forcing_free(Forcing *forcing);

// The reply's next token, given the one that was drawn from those `allowed` (see Sampling).
int32_t forcing_next(Forcing *forcing, int32_t drawn, const uint32_t *allowed);
