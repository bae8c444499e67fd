#include "engine/forcing.h"

#include <stdlib.h>

#include "base/memory.h"

bool forcing_init(Forcing *forcing, const Cutoff *cutoff, Error *error) {
    forcing->cutoff = *cutoff;
    forcing->cutoff.tokens = NULL;
    forcing->opened = cutoff->once < 0;
    forcing->tokens = memory_allocate((size_t)cutoff->token_count, sizeof(int32_t), error);
    for (int index = 0; forcing->tokens != NULL && index < cutoff->token_count; index++) {
        forcing->tokens[index] = cutoff->tokens[index];
    }
    return forcing->tokens != NULL;
}

void forcing_free(Forcing *forcing) {
    free(forcing->tokens);
}

int32_t forcing_next(Forcing *forcing, int32_t drawn, const uint32_t *allowed) {
    const Cutoff *cutoff = &forcing->cutoff;
    if (forcing->forced == cutoff->token_count) {
        return drawn;
    }
    if (forcing->seen++ >= cutoff->after && forcing->opened) {
        int32_t token = forcing->tokens[forcing->forced];
        if (allowed == NULL || (allowed[token / 32] >> (token % 32) & 1) != 0) {
            forcing->forced++;
            return token;
        }
    }
    forcing->opened = forcing->opened || drawn == cutoff->once;
    if (drawn == cutoff->unless || forcing->forced > 0) {
        forcing->forced = cutoff->token_count;
    }
    return drawn;
}
