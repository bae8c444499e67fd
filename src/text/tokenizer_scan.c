#include "text/tokenizer_scan.h"

#include <string.h>

#include "base/file.h"

typedef struct Scanner {
    char *at; // the text ends with a NUL, at which every step stops
    TokenizerFile *file;
    Error *error;
} Scanner;

static bool take(Scanner *scanner, char wanted) {
    while (*scanner->at == ' ' || *scanner->at == '\n' || *scanner->at == '\t' || *scanner->at == '\r') {
        scanner->at++;
    }
    bool found = *scanner->at == wanted;
    scanner->at += found;
    return found;
}

// Just past the closing quote of the string that opens at `quote`, or NULL.
static char *string_end(char *quote) {
    char *at = quote + 1;
    while (*at != '"' && (unsigned char)*at >= ' ') {
        at += at[0] == '\\' && at[1] != '\0' ? 2 : 1;
    }
    return *at == '"' ? at + 1 : NULL;
}

// Escapes are rare, so the real parser decodes them. The result is shorter, and overwrites its source.
static bool take_string(Scanner *scanner, Spelling *string) {
    char *end = take(scanner, '"') ? string_end(scanner->at - 1) : NULL;
    if (end == NULL) {
        return false;
    }
    char *start = scanner->at;
    *string = (Spelling){start, (size_t)(end - 1 - start)};
    scanner->at = end;
    if (memchr(start, '\\', string->length) == NULL) {
        return true;
    }
    Json *decoded = NULL;
    if (!json_parse(start - 1, string->length + 2, &decoded, scanner->error)) {
        return false;
    }
    string->length = (size_t)json_object_get_string_len(decoded);
    memcpy(start, json_object_get_string(decoded), string->length);
    json_object_put(decoded);
    return true;
}

static bool take_word(Scanner *scanner) {
    ScannedWord word = {0};
    if (!take_string(scanner, &word.spelling) || !take(scanner, ':')) {
        return error_set(scanner->error, ERROR_INVALID, "the vocab is malformed");
    }
    bool has_digits = take(scanner, '0');
    if (!has_digits) {
        for (; *scanner->at >= '0' && *scanner->at <= '9' && word.id < TOKENIZER_MAX_SIZE; scanner->at++) {
            word.id = word.id * 10 + (*scanner->at - '0');
            has_digits = true;
        }
    }
    if (!has_digits || word.id >= TOKENIZER_MAX_SIZE || strchr(",} \t\r\n", *scanner->at) == NULL) {
        return error_set(scanner->error, ERROR_INVALID, "the token \"%.*s\" has no valid id",
                         quoted_length(word.spelling), word.spelling.bytes);
    }
    buffer_append(&scanner->file->words, &word, sizeof word);
    return true;
}

static bool take_merge(Scanner *scanner) {
    ScannedMerge merge = {0};
    bool taken = take(scanner, '[') ? take_string(scanner, &merge.left) && take(scanner, ',') &&
                                          take_string(scanner, &merge.right) && take(scanner, ']')
                                    : take_string(scanner, &merge.left);
    buffer_append(&scanner->file->merges, &merge, sizeof merge);
    return taken || error_set(scanner->error, ERROR_INVALID, "a merge is not a pair of strings");
}

// If a container between these two `brackets` comes next, reads its items and leaves it empty in `rest`.
static bool take_items(Scanner *scanner, const char *brackets, bool (*take_item)(Scanner *), Buffer *rest) {
    if (!take(scanner, brackets[0])) {
        return true;
    }
    buffer_append_text(rest, brackets);
    if (take(scanner, brackets[1])) {
        return true;
    }
    do {
        if (!take_item(scanner)) {
            return false;
        }
    } while (take(scanner, ','));
    return take(scanner, brackets[1]) || error_set(scanner->error, ERROR_INVALID, "the model is malformed");
}

static bool spells(Spelling spelling, const char *text) {
    return spelling.length == strlen(text) && memcmp(spelling.bytes, text, spelling.length) == 0;
}

// Copies all but the two large containers to `rest`. Whether that is well formed is for the parser to say.
static bool scan_document(Scanner *scanner, const char *end, Buffer *rest) {
    ptrdiff_t depth = 0;
    bool in_model = false;
    Spelling key = {"", 0}; // the last string, which is a key if a colon follows
    while (scanner->at < end) {
        char *after_string = *scanner->at == '"' ? string_end(scanner->at) : NULL;
        if (after_string != NULL) {
            buffer_append(rest, scanner->at, (size_t)(after_string - scanner->at));
            if (!take_string(scanner, &key)) {
                return false;
            }
            continue;
        }
        char character = *scanner->at++;
        if (character == '"') {
            return error_set(scanner->error, ERROR_INVALID, "a string does not end");
        }
        buffer_append_byte(rest, character);
        depth += (character == '{' || character == '[') - (character == '}' || character == ']');
        if (character == ':' && depth == 1) {
            in_model = spells(key, "model");
        } else if (character == ':' && depth == 2 && in_model &&
                   ((spells(key, "vocab") && !take_items(scanner, "{}", take_word, rest)) ||
                    (spells(key, "merges") && !take_items(scanner, "[]", take_merge, rest)))) {
            return false;
        }
    }
    return true;
}

static bool read_text(const char *path, Buffer *text, Error *error) {
    MappedFile mapped;
    if (!file_map(path, &mapped, error)) {
        return false;
    }
    buffer_append(text, mapped.bytes, mapped.size);
    file_unmap(&mapped);
    return buffer_check(text, error);
}

bool tokenizer_file_read(const char *path, TokenizerFile *file, Error *error) {
    *file = (TokenizerFile){0};
    if (!read_text(path, &file->text, error)) {
        return false;
    }
    Scanner scanner = {.at = file->text.data, .file = file, .error = error};
    Buffer rest = {0};
    bool read = scan_document(&scanner, file->text.data + file->text.length, &rest) &&
                buffer_check(&rest, error) && buffer_check(&file->words, error) &&
                buffer_check(&file->merges, error) &&
                json_parse(buffer_text(&rest), rest.length, &file->root, error);
    buffer_free(&rest);
    if (!read) {
        // If the fault is one of syntax, the real parser tells it better, and says where it is.
        error_prefix(error, "%s", path);
        json_object_put(json_read_object(path, error));
    }
    return read;
}

void tokenizer_file_free(TokenizerFile *file) {
    buffer_free(&file->text);
    buffer_free(&file->words);
    buffer_free(&file->merges);
    json_object_put(file->root);
    *file = (TokenizerFile){0};
}
