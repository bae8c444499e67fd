#include "text/jinja/strings.h"

#include <string.h>
#include <utf8proc.h>

#include "base/utf8.h"

// Bytes below `used` never change. The one view that ends there may grow into the rest.
struct StringStore {
    size_t used;
    size_t capacity;
    char bytes[]; // `capacity` bytes, then as many marks
};

String string_of(const char *text) {
    return (String){.bytes = text, .length = strlen(text)};
}

String string_slice(String string, size_t start, size_t end) {
    string.bytes = string_bytes(string) + start;
    string.length = end - start;
    return string;
}

bool string_is_foreign(String string, size_t at) {
    return string.store != NULL ? string.bytes[string.store->capacity + at] != 0 : string.foreign;
}

void string_copy_marks(String string, char *marks) {
    if (string.store != NULL) {
        memcpy(marks, string.bytes + string.store->capacity, string.length);
    } else {
        memset(marks, string.foreign, string.length);
    }
}

static void store_push(StringStore *store, String piece) {
    memcpy(store->bytes + store->used, string_bytes(piece), piece.length);
    string_copy_marks(piece, store->bytes + store->capacity + store->used);
    store->used += piece.length;
}

static bool can_grow(String string, size_t count) {
    const StringStore *store = string.store;
    return store != NULL && string.bytes + string.length == store->bytes + store->used &&
           count <= store->capacity - store->used;
}

static void append_copy(Work *work, String *string, String piece) {
    size_t length = string->length + piece.length;
    if (length > JINJA_MAX_STRING) {
        work_fail(work, ERROR_INVALID, "the text grows beyond %d MB", JINJA_MAX_STRING >> 20);
    }
    if (!work_spend_bytes(work, piece.length)) {
        return;
    }
    if (!can_grow(*string, piece.length)) {
        size_t capacity = length + length / 2 + 32;
        StringStore *store = work_allocate(work, sizeof *store + 2 * capacity);
        if (store == NULL) {
            return;
        }
        *store = (StringStore){.capacity = capacity};
        store_push(store, *string);
        *string = (String){.bytes = store->bytes, .store = store};
    }
    store_push(string->store, piece);
    string->length = length;
}

void string_append(Work *work, String *string, String piece) {
    if (string->length == 0) {
        *string = piece;
    } else if (piece.length > 0) {
        append_copy(work, string, piece);
    }
}

void string_append_text(Work *work, String *string, const char *text, bool foreign) {
    append_copy(work, string, (String){.bytes = text, .length = strlen(text), .foreign = foreign});
}

void string_append_code(Work *work, String *string, int32_t code, bool foreign) {
    utf8proc_uint8_t bytes[4];
    size_t size = (size_t)utf8proc_encode_char(utf8proc_codepoint_valid(code) ? code : 0xfffd, bytes);
    append_copy(work, string, (String){.bytes = (const char *)bytes, .length = size, .foreign = foreign});
}

void string_append_repeated(Work *work, String *string, String piece, int64_t times) {
    for (int64_t i = 0; i < times && piece.length > 0 && !work->failed; i++) {
        append_copy(work, string, piece);
    }
}

bool string_is(String string, const char *text) {
    return string.length == strlen(text) && memcmp(string_bytes(string), text, string.length) == 0;
}

bool string_has_at(String string, size_t at, String part) {
    return at <= string.length && part.length <= string.length - at &&
           memcmp(string_bytes(string) + at, string_bytes(part), part.length) == 0;
}

int string_compare(String left, String right) {
    size_t shared = left.length < right.length ? left.length : right.length;
    int order = memcmp(string_bytes(left), string_bytes(right), shared);
    return order != 0 ? order : (left.length > right.length) - (left.length < right.length);
}

size_t string_find(Work *work, String string, String part, size_t from) {
    if (part.length == 0) {
        return from <= string.length ? from : STRING_NOWHERE;
    }
    while (from + part.length <= string.length) {
        const char *first = memchr(string.bytes + from, part.bytes[0], string.length - from);
        size_t at = first != NULL ? (size_t)(first - string.bytes) : string.length;
        if (!work_spend_bytes(work, at - from + part.length)) {
            break;
        }
        if (string_has_at(string, at, part)) {
            return at;
        }
        from = at + 1;
    }
    return STRING_NOWHERE;
}

Character string_character(String string, size_t at) {
    Character character = {0};
    character.size = utf8_decode(string_bytes(string) + at, string.length - at, &character.code);
    return character.size > 0 ? character : (Character){.code = 0xfffd, .size = 1};
}

static bool continues_character(char byte) {
    return ((unsigned char)byte & 0xc0) == 0x80;
}

size_t string_count_characters(Work *work, String string) {
    size_t count = 0;
    work_spend_bytes(work, string.length);
    for (size_t at = 0; at < string.length; at++) {
        count += !continues_character(string.bytes[at]);
    }
    return count;
}

bool character_is_space(int32_t code) {
    return (code >= 0x09 && code <= 0x0d) || (code >= 0x1c && code <= 0x20) || code == 0x85 || code == 0xa0 ||
           code == 0x1680 || (code >= 0x2000 && code <= 0x200a) || code == 0x2028 || code == 0x2029 ||
           code == 0x202f || code == 0x205f || code == 0x3000;
}

static bool is_stripped(Work *work, String character, const String *characters) {
    if (characters != NULL) {
        return string_find(work, *characters, character, 0) != STRING_NOWHERE;
    }
    return work_spend(work, 1) && character_is_space(string_character(character, 0).code);
}

String string_strip(Work *work, String string, const String *characters, Sides sides) {
    size_t start = 0;
    size_t end = string.length;
    while ((sides & SIDE_LEFT) != 0 && start < end) {
        size_t next = start + string_character(string, start).size;
        if (!is_stripped(work, string_slice(string, start, next), characters)) {
            break;
        }
        start = next;
    }
    while ((sides & SIDE_RIGHT) != 0 && start < end) {
        size_t last = end - 1;
        while (last > start && end - last < 4 && continues_character(string.bytes[last])) {
            last--;
        }
        if (!is_stripped(work, string_slice(string, last, end), characters)) {
            break;
        }
        end = last;
    }
    return string_slice(string, start, end);
}

String string_replace(Work *work, String string, String old, String fresh, int64_t limit) {
    String result = {0};
    size_t copied = 0;
    size_t from = 0;
    for (int64_t done = 0; done != limit && !work->failed; done++) {
        size_t at = string_find(work, string, old, from);
        if (at == STRING_NOWHERE) {
            break;
        }
        string_append(work, &result, string_slice(string, copied, at));
        string_append(work, &result, fresh);
        copied = at + old.length;
        from = old.length > 0 ? copied : at + string_character(string, at).size;
    }
    string_append(work, &result, string_slice(string, copied, string.length));
    return result;
}

String string_escape_html(Work *work, String string) {
    static const char *const ENTITIES[][2] = {
        {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
    for (size_t i = 0; i < sizeof ENTITIES / sizeof *ENTITIES; i++) {
        string = string_replace(work, string, string_of(ENTITIES[i][0]), string_of(ENTITIES[i][1]), -1);
    }
    return string;
}
