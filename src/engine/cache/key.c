#include "engine/cache/key.h"

#include <stddef.h>
#include <string.h>
#include <xxhash.h>

#include "backend/step.h"

PrefixKey prefix_key(PrefixKey parent, const int32_t *tokens, int count) {
    uint8_t bytes[sizeof parent + PAGE_TOKENS * sizeof *tokens];
    size_t token_size = (size_t)count * sizeof *tokens;
    memcpy(bytes, &parent, sizeof parent);
    memcpy(bytes + sizeof parent, tokens, token_size);
    XXH128_hash_t hash = XXH3_128bits(bytes, sizeof parent + token_size);
    return (PrefixKey){.low = hash.low64, .high = hash.high64};
}

PrefixKey prompt_key(const int32_t *tokens, int count) {
    XXH128_hash_t hash = XXH3_128bits(tokens, (size_t)count * sizeof *tokens);
    return (PrefixKey){.low = hash.low64, .high = hash.high64};
}
