// What sets SentencePiece's BPE, as Gemma has it, apart from byte-level BPE. A piece is spelled as its own
// text, with U+2581 for a space. Merging starts from characters, and one that the vocabulary lacks becomes a
// token for each of its bytes.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/utf8.h"
#include "text/tokenizer_internal.h"

enum {
    SPACE_MARK_SIZE = sizeof SPACE_MARK - 1,
    LONGEST_PIECE =
        256, // in bytes; SentencePiece's own limit is 16 characters, unless its trainer was told more
};

static const char *find_space_mark(Spelling spelling) {
    return memmem(spelling.bytes, spelling.length, SPACE_MARK, SPACE_MARK_SIZE);
}

void sentencepiece_append(Buffer *buffer, Spelling spelling) {
    for (const char *mark = find_space_mark(spelling); mark != NULL; mark = find_space_mark(spelling)) {
        size_t before = (size_t)(mark - spelling.bytes);
        buffer_append(buffer, spelling.bytes, before);
        buffer_append_byte(buffer, ' ');
        spelling = (Spelling){mark + SPACE_MARK_SIZE, spelling.length - before - SPACE_MARK_SIZE};
    }
    buffer_append(buffer, spelling.bytes, spelling.length);
}

int sentencepiece_byte(Spelling spelling) {
    const char *text = spelling.bytes;
    bool is_byte = spelling.length == strlen("<0x00>") && memcmp(text, "<0x", 3) == 0 &&
                   isxdigit((uint8_t)text[3]) && isxdigit((uint8_t)text[4]) && text[5] == '>';
    return is_byte ? (int)strtol(text + 3, NULL, 16) : -1;
}

bool sentencepiece_has_space(Spelling spelling) {
    return find_space_mark(spelling) != NULL;
}

bool sentencepiece_is_html(Spelling tag) {
    Spelling name = {tag.bytes + 1, tag.length - 2};
    if (name.bytes[0] == '/') {
        name = (Spelling){name.bytes + 1, name.length - 1};
    }
    for (size_t at = 0; at < name.length; at++) {
        if (!isalnum((uint8_t)name.bytes[at])) {
            return false;
        }
    }
    return name.length != strlen("think") || memcmp(name.bytes, "think", name.length) != 0;
}

int32_t sentencepiece_rank(float score) {
    // The bits of floats that are not negative rise as the floats do.
    return 1 + (score < 0 ? (int32_t)float_to_bits(-score) : 0);
}

static int32_t find_plain(const Tokenizer *tokenizer, const char *bytes, size_t length) {
    int32_t id = vocabulary_find(tokenizer, bytes, length);
    return tokenizer_is_special(tokenizer, id) ? TOKEN_NONE : id;
}

int32_t sentencepiece_character(const Tokenizer *tokenizer, const char *text, size_t length, size_t *size) {
    int32_t code_point = 0;
    size_t whole = utf8_decode(text, length, &code_point);
    bool is_mark = whole == SPACE_MARK_SIZE && memcmp(text, SPACE_MARK, whole) == 0;
    int32_t id = whole > 0 ? find_plain(tokenizer, is_mark ? " " : text, is_mark ? 1 : whole) : TOKEN_NONE;
    *size = id != TOKEN_NONE ? whole : 1;
    return id != TOKEN_NONE ? id : tokenizer->byte_tokens[(uint8_t)text[0]];
}

Merge sentencepiece_merge(const Tokenizer *tokenizer, int32_t left, int32_t right) {
    const Token *first = &tokenizer->tokens[left];
    const Token *second = &tokenizer->tokens[right];
    size_t length = (size_t)first->length + second->length;
    if (((first->flags | second->flags) & TOKEN_BYTE) != 0 || length > LONGEST_PIECE) {
        return (Merge){0};
    }
    char joined[LONGEST_PIECE];
    memcpy(joined, tokenizer->bytes.data + first->offset, first->length);
    memcpy(joined + first->length, tokenizer->bytes.data + second->offset, second->length);
    int32_t result = find_plain(tokenizer, joined, length);
    return (Merge){left, right, result, result != TOKEN_NONE ? tokenizer->ranks[result] : 0};
}
