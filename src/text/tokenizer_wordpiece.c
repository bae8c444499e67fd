// WordPiece, BERT's tokenizer. It shares the vocabulary and the added tokens with BPE. A text is cleaned, cut
// into words at spaces and punctuation, and each word into the longest pieces that the vocabulary has.
#include <utf8proc.h>

#include "base/numbers.h"
#include "base/utf8.h"
#include "text/tokenizer_internal.h"

// ---- Characters

// `tokenizers` goes by Unicode 8. Within these ranges it knows of no mark, punctuation or format character.
static const int32_t LATER_RANGES[][2] = {
    {0x61d, 0x61d},     {0x7fd, 0x7fd},     {0x890, 0x8e2},     {0x9fd, 0x9fe},     {0xa76, 0xa76},
    {0xafa, 0xaff},     {0xb55, 0xb55},     {0xc04, 0xc3c},     {0xc77, 0xc77},     {0xc84, 0xc84},
    {0xd00, 0xd00},     {0xd3b, 0xd3c},     {0xd81, 0xd81},     {0xeba, 0xeba},     {0xece, 0xece},
    {0x180f, 0x1886},   {0x1abf, 0x1ace},   {0x1b7d, 0x1b7e},   {0x1df6, 0x1dfb},   {0x2e43, 0x2e5d},
    {0xa82c, 0xa82c},   {0xa8c5, 0xa8c5},   {0xa8ff, 0xa8ff},   {0xa9bd, 0xa9bd},   {0x10d24, 0x10f89},
    {0x11070, 0x11074}, {0x110c2, 0x110cd}, {0x111cf, 0x111cf}, {0x1123e, 0x11241}, {0x1133b, 0x1133b},
    {0x11438, 0x1145e}, {0x11660, 0x1166c}, {0x116b9, 0x116b9}, {0x1182f, 0x11fff}, {0x12ff1, 0x13455},
    {0x16e97, 0x16f4f}, {0x16fe2, 0x16fe4}, {0x1cf00, 0x1cf46}, {0x1e000, 0x1e4ef}, {0x1e944, 0x1e95f},
};

// The ranges ascend.
static bool is_within(const int32_t (*ranges)[2], size_t count, int32_t code_point) {
    for (size_t index = 0; index < count && code_point >= ranges[index][0]; index++) {
        if (code_point <= ranges[index][1]) {
            return true;
        }
    }
    return false;
}

static utf8proc_category_t category_of(int32_t code_point) {
    if (code_point == 0x166d || code_point == 0x111c9) {
        return UTF8PROC_CATEGORY_PO;
    }
    if (code_point == 0x1734) {
        return UTF8PROC_CATEGORY_MN;
    }
    return is_within(LATER_RANGES, COUNT_OF(LATER_RANGES), code_point) ? UTF8PROC_CATEGORY_LO
                                                                       : utf8proc_category(code_point);
}

static bool is_blank(int32_t code_point) {
    utf8proc_category_t category = category_of(code_point);
    return code_point == '\t' || code_point == '\n' || code_point == '\r' ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

static bool is_noise(int32_t code_point) {
    utf8proc_category_t category = category_of(code_point);
    return code_point == 0xfffd || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_CO;
}

// The blocks as `tokenizers` has them, which is not quite as Unicode does.
static bool is_ideograph(int32_t code_point) {
    static const int32_t BLOCKS[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                        {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                        {0x2f800, 0x2fa1f}};
    return is_within(BLOCKS, COUNT_OF(BLOCKS), code_point);
}

// In ASCII, symbols such as $ and + count too.
static bool is_punctuation(int32_t code_point) {
    utf8proc_category_t last = code_point < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO;
    utf8proc_category_t category = category_of(code_point);
    return category >= UTF8PROC_CATEGORY_PC && category <= last;
}

// ---- Normalizing

static void clean(const WordPiece *rules, const char *text, size_t length, Buffer *cleaned) {
    for (size_t at = 0, size = 0; at < length; at += size) {
        int32_t code_point = 0;
        size = utf8_decode(text + at, length - at, &code_point);
        if (is_blank(code_point)) {
            buffer_append_byte(cleaned, ' ');
        } else if (rules->spaces_ideographs && is_ideograph(code_point)) {
            buffer_printf(cleaned, " %.*s ", (int)size, text + at);
        } else if (!is_noise(code_point)) {
            buffer_append(cleaned, text + at, size);
        }
    }
}

static void fold(const WordPiece *rules, const char *text, size_t length, Buffer *folded) {
    for (size_t at = 0; at < length;) {
        int32_t code_point = 0;
        at += utf8_decode(text + at, length - at, &code_point);
        if (rules->lowers && code_point == 0x130) { // the one capital whose small form is two characters
            buffer_append_text(folded, "i\xcc\x87");
        } else if (!rules->strips_accents || category_of(code_point) != UTF8PROC_CATEGORY_MN) {
            utf8_append_code_point(folded, rules->lowers ? utf8proc_tolower(code_point) : code_point);
        }
    }
}

bool wordpiece_normalize(const WordPiece *rules, const char *text, size_t length, Buffer *normal,
                         Error *error) {
    Buffer cleaned = {0};
    Buffer decomposed = {0};
    clean(rules, text, length, &cleaned);
    bool fine = buffer_check(&cleaned, error) &&
                (!rules->strips_accents ||
                 normalize_text(NORMALIZER_NFD, buffer_text(&cleaned), cleaned.length, &decomposed, error));
    if (fine) {
        const Buffer *source = rules->strips_accents ? &decomposed : &cleaned;
        fold(rules, buffer_text(source), source->length, normal);
    }
    buffer_free(&cleaned);
    buffer_free(&decomposed);
    return fine && buffer_check(normal, error);
}

// ---- Cutting

// The longest piece that begins `text`, or TOKEN_NONE. Half a character is in no vocabulary.
static int32_t find_piece(const Tokenizer *tokenizer, bool continues, const char *text, size_t *length) {
    char spelling[2 + 4 * WORDPIECE_MAX_CHARACTERS] = "##";
    size_t prefix = continues ? 2 : 0;
    memcpy(spelling + prefix, text, *length);
    for (; *length > 0; --*length) {
        int32_t id = vocabulary_find(tokenizer, spelling, prefix + *length);
        if (id != TOKEN_NONE && !tokenizer_is_special(tokenizer, id)) {
            return id;
        }
    }
    return TOKEN_NONE;
}

// A word that is too long, or has one part that no piece covers, is unknown as a whole.
static bool encode_word(const Tokenizer *tokenizer, const char *word, size_t length, int characters,
                        TokenList *tokens, Error *error) {
    int first = tokens->count;
    for (size_t at = 0; at < length;) {
        size_t size = length - at;
        int32_t id = characters <= tokenizer->wordpiece.longest_word
                         ? find_piece(tokenizer, at > 0, word + at, &size)
                         : TOKEN_NONE;
        if (id == TOKEN_NONE) {
            tokens->count = first;
            return token_list_append(tokens, tokenizer->wordpiece.unknown, error);
        }
        if (!token_list_append(tokens, id, error)) {
            return false;
        }
        at += size;
    }
    return true;
}

bool wordpiece_encode(const Tokenizer *tokenizer, const char *text, size_t length, TokenList *tokens,
                      Error *error) {
    size_t start = 0;
    int characters = 0;
    for (size_t at = 0, size = 0; at < length; at += size) {
        int32_t code_point = 0;
        size = utf8_decode(text + at, length - at, &code_point);
        if (code_point != ' ' && !is_punctuation(code_point)) {
            characters += characters <= WORDPIECE_MAX_CHARACTERS;
            continue;
        }
        if (!encode_word(tokenizer, text + start, at - start, characters, tokens, error) ||
            (code_point != ' ' && !encode_word(tokenizer, text + at, size, 1, tokens, error))) {
            return false;
        }
        start = at + size;
        characters = 0;
    }
    return encode_word(tokenizer, text + start, length - start, characters, tokens, error);
}

// ---- Loading

void wordpiece_set_piece(Tokenizer *tokenizer, int32_t id, const char *prefix, Spelling spelling) {
    size_t start = tokenizer->bytes.length;
    buffer_append_text(&tokenizer->bytes, prefix);
    buffer_append(&tokenizer->bytes, spelling.bytes, spelling.length);
    tokenizer->tokens[id] = (Token){(uint32_t)start, (uint32_t)(tokenizer->bytes.length - start), TOKEN_WORD};
    buffer_append_byte(&tokenizer->bytes, '\0');
}

bool wordpiece_finish(Tokenizer *tokenizer, const char *unknown, Error *error) {
    if (!vocabulary_index(tokenizer, 0, error)) {
        return false;
    }
    // Bytes that are not UTF-8 are dropped, as U+FFFD is.
    for (int byte = 0; byte < 256; byte++) {
        tokenizer->byte_tokens[byte] = TOKEN_NONE;
    }
    tokenizer->wordpiece.unknown = tokenizer_find(tokenizer, unknown);
    tokenizer->bos = tokenizer_find(tokenizer, "[CLS]");
    tokenizer->closing = tokenizer_find(tokenizer, "[SEP]");
    tokenizer->wants_bos = true;
    return (tokenizer->wordpiece.unknown != TOKEN_NONE && tokenizer->bos != TOKEN_NONE &&
            tokenizer->closing != TOKEN_NONE) ||
           error_set(error, ERROR_INVALID, "a WordPiece vocabulary needs [CLS], [SEP] and %.40s", unknown);
}
