// Immutable UTF-8 strings that know, for each byte, whether it came out of a variable.
#pragma once

#include <stdint.h>

#include "text/jinja/work.h"

typedef struct StringStore StringStore;

// A view, valid as long as the Work that made it. A zeroed String is empty.
typedef struct String {
    const char *bytes; // not followed by a NUL
    size_t length;
    StringStore *store; // holds the bytes and their marks; NULL if all of them are as `foreign` says
    bool foreign;
} String;

// For "%.*s" in a message.
#define STRING_SHOWN(string) (int)((string).length < 400 ? (string).length : 400), string_bytes(string)

#define STRING_NOWHERE SIZE_MAX

typedef enum Sides {
    SIDE_LEFT = 1,
    SIDE_RIGHT = 2,
    SIDE_BOTH = SIDE_LEFT | SIDE_RIGHT,
} Sides;

typedef struct Character {
    int32_t code; // U+FFFD for a stray byte
    size_t size;
} Character;

// Borrows `text`, which counts as the template's own.
String string_of(const char *text);

static inline const char *string_bytes(String string) {
    return string.bytes != NULL ? string.bytes : "";
}

String string_slice(String string, size_t start, size_t end);

// Makes `*string` a view of both; other views of it do not change. Appending again and again is linear.
void string_append(Work *work, String *string, String piece);

// These copy what they are given.
void string_append_text(Work *work, String *string, const char *text, bool foreign);
void string_append_code(Work *work, String *string, int32_t code, bool foreign);
void string_append_repeated(Work *work, String *string, String piece, int64_t times);

bool string_is_foreign(String string, size_t at);

// Writes one byte, 0 or 1, for each of the string's.
void string_copy_marks(String string, char *marks);

bool string_is(String string, const char *text);
bool string_has_at(String string, size_t at, String part);
int string_compare(String left, String right);

// The first byte of `part` at or after `from`, or STRING_NOWHERE.
size_t string_find(Work *work, String string, String part, size_t from);

Character string_character(String string, size_t at);
size_t string_count_characters(Work *work, String string);

// Python's str.isspace.
bool character_is_space(int32_t code);

// `characters` is NULL for white space.
String string_strip(Work *work, String string, const String *characters, Sides sides);

// Replaces the first `limit` occurrences; all of them if it is negative.
String string_replace(Work *work, String string, String old, String fresh, int64_t limit);

String string_escape_html(Work *work, String string);
