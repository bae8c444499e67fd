// The name of a prefix: a hash chained over its pages.
#pragma once

#include <stdint.h>

typedef struct PrefixKey {
    uint64_t low;
    uint64_t high;
} PrefixKey;

// The key of `parent` followed by at most a page of tokens. The empty prefix has the zeroed key.
PrefixKey prefix_key(PrefixKey parent, const int32_t *tokens, int count);

// Any number of tokens in one go. It is not the key that chaining them would give.
PrefixKey prompt_key(const int32_t *tokens, int count);
