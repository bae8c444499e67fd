#include "base/json.h"
#include "base/saved_text.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/utf8.h"

// json-c checks the structure. This pass checks the tokens, where it is lax.
typedef struct Scan {
    const char *text;
    size_t length;
    size_t at;
} Scan;

static char peek(const Scan *scan) {
    if (scan->at < scan->length) {
        return scan->text[scan->at];
    }
    return '\0';
}

static bool skip_one_of(Scan *scan, const char *characters) {
    bool found = peek(scan) != '\0' && strchr(characters, peek(scan)) != NULL;
    scan->at += found;
    return found;
}

static bool skip_word(Scan *scan, const char *word) {
    size_t size = strlen(word);
    bool found = scan->length - scan->at >= size && memcmp(scan->text + scan->at, word, size) == 0;
    scan->at += found ? size : 0;
    return found;
}

static bool skip_digits(Scan *scan) {
    size_t start = scan->at;
    while (peek(scan) >= '0' && peek(scan) <= '9') {
        scan->at++;
    }
    return scan->at > start;
}

// Each scanner returns what is wrong, or NULL.
static const char *scan_string(Scan *scan) {
    bool holds_nul = false;
    while (scan->at < scan->length && peek(scan) != '"') {
        if ((unsigned char)peek(scan) < 0x20) {
            return "a control character in a string";
        }
        if (peek(scan) != '\\') {
            scan->at++;
        } else if (skip_word(scan, "\\u0000")) {
            holds_nul = true;
        } else {
            scan->at += 2;
        }
    }
    if (!skip_one_of(scan, "\"")) {
        return "a string that does not end";
    }
    while (holds_nul && skip_one_of(scan, " \t\r\n")) {
    }
    return holds_nul && peek(scan) == ':' ? "a key that holds a NUL" : NULL;
}

static bool fits_64_bits(const char *digits, size_t count, bool negative) {
    const char *limit = negative ? "9223372036854775808" : "18446744073709551615";
    return count < strlen(limit) || (count == strlen(limit) && memcmp(digits, limit, count) <= 0);
}

static const char HUGE_INTEGER[] = "an integer beyond 64 bits";

static const char *scan_number(Scan *scan) {
    bool negative = skip_one_of(scan, "-");
    size_t start = scan->at;
    if (!skip_digits(scan)) {
        return "an unexpected character";
    }
    size_t integer_end = scan->at;
    bool malformed = scan->text[start] == '0' && integer_end - start > 1;
    if (skip_one_of(scan, ".")) {
        malformed |= !skip_digits(scan);
    }
    if (skip_one_of(scan, "eE")) {
        skip_one_of(scan, "+-");
        malformed |= !skip_digits(scan);
    }
    if (malformed) {
        return "a malformed number";
    }
    if (scan->at == integer_end && !fits_64_bits(scan->text + start, integer_end - start, negative)) {
        return HUGE_INTEGER;
    }
    return NULL;
}

static bool check_tokens(const char *text, size_t length, Error *error) {
    Scan scan = {.text = text, .length = length};
    while (scan.at < length) {
        if (skip_one_of(&scan, " \t\r\n{}[]:,") || skip_word(&scan, "true") || skip_word(&scan, "false") ||
            skip_word(&scan, "null")) {
            continue;
        }
        const char *fault = skip_one_of(&scan, "\"") ? scan_string(&scan) : scan_number(&scan);
        if (fault != NULL) {
            return error_set(error, ERROR_INVALID, "invalid JSON at byte %zu: %s", scan.at, fault);
        }
    }
    return true;
}

static bool parse_structure(const char *text, size_t length, Json **value, Error *error) {
    struct json_tokener *tokener = json_tokener_new_ex(JSON_MAX_DEPTH);
    if (tokener == NULL) {
        return error_out_of_memory(error);
    }
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    *value = json_tokener_parse_ex(tokener, text, (int)length);
    size_t end = json_tokener_get_parse_end(tokener);
    if (json_tokener_get_error(tokener) == json_tokener_continue) {
        // A bare number or word is only known to be over when something follows it.
        *value = json_tokener_parse_ex(tokener, "", 1);
    }
    enum json_tokener_error fault = json_tokener_get_error(tokener);
    json_tokener_free(tokener);
    if (fault != json_tokener_success) {
        return error_set(error, ERROR_INVALID, "invalid JSON at byte %zu: %s", end,
                         json_tokener_error_desc(fault));
    }
    return true;
}

// The value of the \uXXXX at `text`, which has six bytes at least; or 0.
static int32_t escape_value(const char *text) {
    char digits[5] = {0};
    memcpy(digits, text + 2, 4);
    bool is_escape = text[0] == '\\' && text[1] == 'u' && strspn(digits, "0123456789abcdefABCDEF") == 4;
    return is_escape ? (int32_t)strtol(digits, NULL, 16) : 0;
}

// json-c 0.16 turns an escaped pair into U+FFFD if the character's low 16 bits look like a surrogate, as
// those of some Han characters do. So it is given these as UTF-8. Leaves `copy` empty if the text has none.
static void unescape_misread_pairs(const char *text, size_t length, Buffer *copy) {
    size_t copied = 0;
    for (size_t at = 0; at + 12 <= length; at += text[at] == '\\' ? 2 : 1) {
        int32_t high = text[at] == '\\' ? escape_value(text + at) : 0;
        int32_t low = (high & 0xfc3e) == 0xd836 ? escape_value(text + at + 6) : 0;
        if ((low & 0xfc00) == 0xdc00) {
            buffer_append(copy, text + copied, at - copied);
            utf8_append_code_point(copy, 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff)));
            copied = at + 12;
        }
    }
    if (copied > 0) {
        buffer_append(copy, text + copied, length - copied);
    }
}

bool json_parse(const char *text, size_t length, Json **value, Error *error) {
    *value = NULL;
    if (!saved_text_check(text, length, error)) {
        return error_prefix(error, "invalid JSON");
    }
    size_t mark = saved_text_mark(text, length);
    text += mark;
    length -= mark;
    if (length > INT_MAX) {
        return error_set(error, ERROR_INVALID, "the JSON is larger than 2 GB");
    }
    if (!utf8_is_valid(text, length)) {
        return error_set(error, ERROR_INVALID, "invalid JSON: the text is not UTF-8");
    }
    Buffer copy = {0};
    unescape_misread_pairs(text, length, &copy);
    bool parsed = check_tokens(text, length, error) && buffer_check(&copy, error) &&
                  (copy.length > 0 ? parse_structure(copy.data, copy.length, value, error)
                                   : parse_structure(text, length, value, error));
    buffer_free(&copy);
    return parsed;
}

// transformers writes "no limit" as an integer of 31 digits. Leaves `copy` empty if the text has none such.
static void turn_huge_integers_real(const char *text, size_t length, Buffer *copy) {
    Scan scan = {.text = text, .length = length};
    size_t copied = 0;
    while (scan.at < length) {
        size_t start = scan.at;
        if ((skip_one_of(&scan, "\"") ? scan_string(&scan) : scan_number(&scan)) == HUGE_INTEGER) {
            buffer_append(copy, text + copied, scan.at - copied);
            buffer_append_text(copy, ".0");
            copied = scan.at;
        }
        scan.at += scan.at == start;
    }
    if (copied > 0) {
        buffer_append(copy, text + copied, length - copied);
    }
}

Json *json_read_object(const char *path, Error *error) {
    MappedFile file;
    if (!file_map(path, &file, error)) {
        return NULL;
    }
    Json *value = NULL;
    const char *text = file.size > 0 ? (const char *)file.bytes : "";
    Buffer copy = {0};
    turn_huge_integers_real(text, file.size, &copy);
    bool parsed =
        buffer_check(&copy, error) && ((copy.length > 0 ? json_parse(copy.data, copy.length, &value, error)
                                                        : json_parse(text, file.size, &value, error)) ||
                                       error_prefix(error, "%s", path));
    buffer_free(&copy);
    file_unmap(&file);
    if (parsed && !json_object_is_type(value, json_type_object)) {
        error_set(error, ERROR_INVALID, "%s: expected a JSON object", path);
        json_object_put(value);
        return NULL;
    }
    return value;
}

const char *json_text(Json *value, size_t *length) {
    return json_object_to_json_string_length(value, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE,
                                             length);
}

Json *json_member(const Json *object, const char *key) {
    Json *member = NULL;
    json_object_object_get_ex(object, key, &member);
    return member;
}

const char *json_member_text(const Json *object, const char *key) {
    Json *member = json_member(object, key);
    return json_object_is_type(member, json_type_string) ? json_object_get_string(member) : NULL;
}

bool json_member_is(const Json *object, const char *key, const char *text) {
    const char *member = json_member_text(object, key);
    return member != NULL && strcmp(member, text) == 0;
}

size_t json_length(const Json *array) {
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

bool json_is_number(const Json *value) {
    return json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
}

bool json_adopt(Json *object, const char *key, Json *value) {
    if (object == NULL || value == NULL || json_object_object_add(object, key, value) != 0) {
        json_object_put(value);
        return false;
    }
    return true;
}

bool json_adopt_item(Json *array, Json *value) {
    if (array == NULL || value == NULL || json_object_array_add(array, value) != 0) {
        json_object_put(value);
        return false;
    }
    return true;
}

bool json_share_members(Json *object, const Json *source) {
    if (!json_object_is_type(source, json_type_object)) {
        return true;
    }
    struct json_object_iter member;
    json_object_object_foreachC(source, member) {
        if (json_object_object_add(object, member.key, json_object_get(member.val)) != 0) {
            json_object_put(member.val);
            return false;
        }
    }
    return true;
}
