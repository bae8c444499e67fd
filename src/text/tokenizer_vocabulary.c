// The tokenizer's three tables: bytes to token, pair to merge, and the trie of added tokens.
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/utf8.h"
#include "text/tokenizer_internal.h"

// GPT-2's alphabet: a printable Latin-1 byte spells itself, and the 68 others take U+0100 onwards, in order.
// Returns -1 for a character outside it.
static int byte_of_letter(int letter) {
    if (letter < 0x100) {
        return (letter > 0x20 && letter < 0x7f) || (letter > 0xa0 && letter != 0xad) ? letter : -1;
    }
    if (letter <= 0x120) {
        return letter - 0x100;
    }
    if (letter <= 0x142) {
        return letter - 0x121 + 0x7f;
    }
    return letter == 0x143 ? 0xad : -1;
}

// Appends the bytes that are spelled. False, with nothing appended, if a letter is not in the alphabet.
static bool append_spelled(const Tokenizer *tokenizer, Buffer *buffer, Spelling spelling) {
    if (tokenizer->is_sentencepiece) {
        sentencepiece_append(buffer, spelling);
        return !buffer->failed;
    }
    size_t start = buffer->length;
    uint8_t *bytes = buffer_extend(buffer, spelling.length);
    if (bytes == NULL) {
        return false;
    }
    const uint8_t *letters = (const uint8_t *)spelling.bytes;
    size_t count = 0;
    for (size_t at = 0; at < spelling.length; at++) {
        int letter = letters[at];
        if (letter >= 0x80) {
            bool is_pair = letter >= 0xc2 && letter < 0xe0 && at + 1 < spelling.length &&
                           (letters[at + 1] & 0xc0) == 0x80;
            letter = is_pair ? (letter & 0x1f) << 6 | (letters[++at] & 0x3f) : 0;
        }
        int byte = byte_of_letter(letter);
        if (byte < 0) {
            buffer_truncate(buffer, start);
            return false;
        }
        bytes[count++] = (uint8_t)byte;
    }
    buffer_truncate(buffer, start + count);
    return true;
}

bool vocabulary_reserve(Tokenizer *tokenizer, int64_t size, Error *error) {
    if (size < 1 || size > TOKENIZER_MAX_SIZE) {
        return error_set(error, ERROR_INVALID, "the vocabulary has %" PRId64 " tokens; expected 1 to %d",
                         size, TOKENIZER_MAX_SIZE);
    }
    tokenizer->tokens = memory_allocate((size_t)size, sizeof(Token), error);
    tokenizer->size = tokenizer->tokens != NULL ? (int)size : 0;
    return tokenizer->tokens != NULL;
}

static void close_token(Tokenizer *tokenizer, int32_t id, size_t start, uint32_t flags) {
    uint32_t length = (uint32_t)(tokenizer->bytes.length - start);
    tokenizer->tokens[id] = (Token){(uint32_t)start, length, length > 0 ? flags : 0};
    buffer_append_byte(&tokenizer->bytes, '\0');
}

void vocabulary_set_word(Tokenizer *tokenizer, int32_t id, Spelling spelling) {
    size_t start = tokenizer->bytes.length;
    int byte = tokenizer->is_sentencepiece ? sentencepiece_byte(spelling) : -1;
    if (byte >= 0) {
        buffer_append_byte(&tokenizer->bytes, (char)byte);
        close_token(tokenizer, id, start, TOKEN_BYTE);
        return;
    }
    bool spelled = append_spelled(tokenizer, &tokenizer->bytes, spelling);
    if (!spelled) {
        // No text encodes to such a token, and it decodes to itself.
        buffer_append(&tokenizer->bytes, spelling.bytes, spelling.length);
    }
    close_token(tokenizer, id, start, spelled ? TOKEN_WORD : 0);
}

void vocabulary_set_added(Tokenizer *tokenizer, int32_t id, Spelling text, uint32_t flags) {
    if (tokenizer->is_sentencepiece && (flags & TOKEN_SPECIAL) == 0 && sentencepiece_has_space(text)) {
        // No real space equals its spelling, so the merges make it.
        vocabulary_set_word(tokenizer, id, text);
        return;
    }
    if (text.length > 2 && text.bytes[0] == '<' && text.bytes[text.length - 1] == '>' &&
        !(tokenizer->is_sentencepiece && sentencepiece_is_html(text))) {
        // Plain ranges apply to the text as it was given, so that is where a mark is looked for.
        flags = (flags | TOKEN_MARK) & ~(uint32_t)TOKEN_NORMALIZED;
    }
    size_t start = tokenizer->bytes.length;
    buffer_append(&tokenizer->bytes, text.bytes, text.length);
    // Half a character would cut the text around it into bytes that the later stages must not see.
    close_token(tokenizer, id, start, utf8_is_valid(text.bytes, text.length) ? flags | TOKEN_ADDED : 0);
}

// One less than a power of two that leaves at least half of the slots empty.
static size_t table_mask(size_t count) {
    size_t slots = 16;
    while (slots < 2 * count) {
        slots *= 2;
    }
    return slots - 1;
}

// The slot that holds these bytes, or the empty one where they would go.
static WordSlot *word_slot(const Tokenizer *tokenizer, const char *bytes, size_t length, uint32_t *check) {
    uint64_t hash = XXH3_64bits(bytes, length);
    *check = (uint32_t)(hash >> 32) | 1;
    for (size_t index = hash;; index++) {
        WordSlot *slot = &tokenizer->words[index & tokenizer->word_mask];
        if (slot->check == 0) {
            return slot;
        }
        if (slot->check == *check) {
            const Token *token = &tokenizer->tokens[slot->id];
            if (token->length == length &&
                memcmp(tokenizer->bytes.data + token->offset, bytes, length) == 0) {
                return slot;
            }
        }
    }
}

int32_t vocabulary_find(const Tokenizer *tokenizer, const char *bytes, size_t length) {
    uint32_t check = 0;
    const WordSlot *slot = word_slot(tokenizer, bytes, length, &check);
    return slot->check != 0 ? slot->id : TOKEN_NONE;
}

// Of two tokens with the same bytes, the one entered first stays.
static void enter_words(Tokenizer *tokenizer, TokenFlag kind) {
    for (int32_t id = 0; id < tokenizer->size; id++) {
        const Token *token = &tokenizer->tokens[id];
        if ((token->flags & kind) == 0) {
            continue;
        }
        uint32_t check = 0;
        WordSlot *slot = word_slot(tokenizer, tokenizer->bytes.data + token->offset, token->length, &check);
        if (slot->check == 0) {
            *slot = (WordSlot){.check = check, .id = id};
        }
    }
}

int32_t vocabulary_added_child(const Tokenizer *tokenizer, int32_t node, uint8_t byte) {
    int32_t child = tokenizer->added[node].child;
    while (child != 0 && tokenizer->added[child].byte != byte) {
        child = tokenizer->added[child].sibling;
    }
    return child;
}

static void enter_added(Tokenizer *tokenizer, int32_t id, int32_t *node_count) {
    size_t length = 0;
    const uint8_t *text = (const uint8_t *)tokenizer_bytes(tokenizer, id, &length);
    int32_t node = 0;
    for (size_t at = 0; at < length; at++) {
        int32_t *first = at == 0 ? &tokenizer->added_roots[text[0]] : &tokenizer->added[node].child;
        node = at == 0 ? *first : vocabulary_added_child(tokenizer, node, text[at]);
        if (node == 0) {
            node = (*node_count)++;
            tokenizer->added[node] = (AddedNode){.sibling = *first, .id = TOKEN_NONE, .byte = text[at]};
            *first = node;
        }
    }
    tokenizer->added[node].id = id;
    tokenizer->has_normalized_added |= (tokenizer->tokens[id].flags & TOKEN_NORMALIZED) != 0;
}

static bool index_added(Tokenizer *tokenizer, Error *error) {
    size_t most_nodes = 1;
    for (int32_t id = 0; id < tokenizer->size; id++) {
        most_nodes += (tokenizer->tokens[id].flags & TOKEN_ADDED) != 0 ? tokenizer->tokens[id].length : 0;
    }
    tokenizer->added = memory_allocate(most_nodes, sizeof(AddedNode), error);
    if (tokenizer->added == NULL) {
        return false;
    }
    int32_t node_count = 1;
    for (int32_t id = 0; id < tokenizer->size; id++) {
        if ((tokenizer->tokens[id].flags & TOKEN_ADDED) != 0) {
            enter_added(tokenizer, id, &node_count);
        }
    }
    return true;
}

bool vocabulary_index(Tokenizer *tokenizer, size_t merge_count, Error *error) {
    if (!buffer_check(&tokenizer->bytes, error)) {
        return false;
    }
    if (tokenizer->bytes.length > INT32_MAX || merge_count > (size_t)TOKENIZER_MAX_SIZE * 4) {
        return error_set(error, ERROR_INVALID, "the vocabulary is too large");
    }
    tokenizer->word_mask = table_mask((size_t)tokenizer->size);
    tokenizer->merge_mask = table_mask(merge_count);
    tokenizer->words = memory_allocate(tokenizer->word_mask + 1, sizeof(WordSlot), error);
    tokenizer->merges = memory_allocate(tokenizer->merge_mask + 1, sizeof(Merge), error);
    if (tokenizer->words == NULL || tokenizer->merges == NULL) {
        return false;
    }
    enter_words(tokenizer, TOKEN_WORD);
    enter_words(tokenizer, TOKEN_ADDED);
    for (int byte = 0; byte < 256; byte++) {
        int32_t id = vocabulary_find(tokenizer, &(char){(char)byte}, 1);
        tokenizer->byte_tokens[byte] = tokenizer_is_special(tokenizer, id) ? TOKEN_NONE : id;
    }
    for (int32_t id = 0; id < tokenizer->size; id++) {
        if ((tokenizer->tokens[id].flags & TOKEN_BYTE) != 0) {
            tokenizer->byte_tokens[(uint8_t)tokenizer_bytes(tokenizer, id, NULL)[0]] = id;
        }
    }
    return index_added(tokenizer, error);
}

static Merge *merge_slot(const Tokenizer *tokenizer, int32_t left, int32_t right) {
    for (size_t index = random_mix((uint64_t)left << 32 | (uint32_t)right);; index++) {
        Merge *slot = &tokenizer->merges[index & tokenizer->merge_mask];
        if (slot->rank == 0 || (slot->left == left && slot->right == right)) {
            return slot;
        }
    }
}

Merge vocabulary_find_merge(const Tokenizer *tokenizer, int32_t left, int32_t right) {
    return tokenizer->ranks != NULL ? sentencepiece_merge(tokenizer, left, right)
                                    : *merge_slot(tokenizer, left, right);
}

bool vocabulary_add_merge(Tokenizer *tokenizer, Spelling left, Spelling right, Buffer *scratch,
                          Error *error) {
    buffer_truncate(scratch, 0);
    bool spelled = append_spelled(tokenizer, scratch, left);
    size_t middle = scratch->length;
    if (!spelled || !append_spelled(tokenizer, scratch, right)) {
        return buffer_check(scratch, error); // no text holds this pair
    }
    Merge merge = {
        .left = vocabulary_find(tokenizer, scratch->data, middle),
        .right = vocabulary_find(tokenizer, scratch->data + middle, scratch->length - middle),
        .result = vocabulary_find(tokenizer, scratch->data, scratch->length),
        .rank = ++tokenizer->merge_count,
    };
    if (merge.left == TOKEN_NONE || merge.right == TOKEN_NONE || merge.result == TOKEN_NONE) {
        return error_set(error, ERROR_INVALID,
                         "the merge \"%.*s %.*s\" needs a token that the vocabulary lacks",
                         quoted_length(left), left.bytes, quoted_length(right), right.bytes);
    }
    // Plain text must never add up to a special token.
    if (!tokenizer_is_special(tokenizer, merge.result)) {
        *merge_slot(tokenizer, merge.left, merge.right) = merge;
    }
    return true;
}

bool vocabulary_add_merge_line(Tokenizer *tokenizer, Spelling line, Buffer *scratch, Error *error) {
    const char *space = memchr(line.bytes, ' ', line.length);
    if (space == NULL) {
        return error_set(error, ERROR_INVALID, "the merge \"%.*s\" is not a pair", quoted_length(line),
                         line.bytes);
    }
    size_t middle = (size_t)(space - line.bytes);
    Spelling left = {line.bytes, middle};
    Spelling right = {space + 1, line.length - middle - 1};
    return vocabulary_add_merge(tokenizer, left, right, scratch, error);
}
