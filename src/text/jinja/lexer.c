#include "text/jinja/lexer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"

Lexer lexer_start(Work *work, const char *source, size_t length) {
    Lexer lexer = {.work = work, .source = string_of(""), .line = 1};
    char *copy = work_allocate(work, length + 1);
    if (copy == NULL) {
        return lexer;
    }
    // Jinja reads every kind of line end as "\n", and drops the last one.
    size_t size = 0;
    for (size_t i = 0; i < length; i++) {
        if (source[i] != '\r') {
            copy[size++] = source[i];
        } else if (i + 1 == length || source[i + 1] != '\n') {
            copy[size++] = '\n';
        }
    }
    size -= size > 0 && copy[size - 1] == '\n';
    copy[size] = '\0';
    lexer.source = (String){.bytes = copy, .length = size};
    return lexer;
}

// The source ends in a NUL, so the C library can look ahead in it.
static const char *rest(const Lexer *lexer) {
    return lexer->source.bytes + lexer->at;
}

static bool is_one_of(char byte, const char *bytes) {
    return byte != '\0' && strchr(bytes, byte) != NULL;
}

static String take(Lexer *lexer, size_t count) {
    String taken = string_slice(lexer->source, lexer->at, lexer->at + count);
    for (size_t i = 0; i < count; i++) {
        lexer->line += taken.bytes[i] == '\n';
    }
    lexer->at += count;
    return taken;
}

static bool skip(Lexer *lexer, const char *text) {
    bool found = string_has_at(lexer->source, lexer->at, string_of(text));
    take(lexer, found ? strlen(text) : 0);
    return found;
}

static void skip_spaces(Lexer *lexer) {
    String remaining = string_slice(lexer->source, lexer->at, lexer->source.length);
    take(lexer, remaining.length - string_strip(lexer->work, remaining, NULL, SIDE_LEFT).length);
}

static void fail(const Lexer *lexer, const char *cause) {
    if (!lexer->work->failed) {
        lexer->work->line = lexer->line;
    }
    work_fail(lexer->work, ERROR_INVALID, "%s", cause);
}

// Skips "}}", "%}" or "#}" with its sign, and the white space that it swallows.
static bool skip_closer(Lexer *lexer, const char *closer) {
    char sign = *rest(lexer);
    bool is_output = closer[0] == '}';
    size_t sign_size = sign == '-' || (sign == '+' && !is_output);
    if (!string_has_at(lexer->source, lexer->at + sign_size, string_of(closer))) {
        return false;
    }
    take(lexer, sign_size + 2);
    if (sign == '-') {
        skip_spaces(lexer);
    } else if (sign != '+' && !is_output) {
        skip(lexer, "\n");
    }
    return true;
}

static void skip_opener(Lexer *lexer) {
    take(lexer, is_one_of(rest(lexer)[2], "-+") ? 3 : 2);
}

// Takes the text up to the tag at `end`, less the white space that the tag swallows.
static String take_text(Lexer *lexer, size_t end) {
    const char *tag = lexer->source.bytes + end;
    bool begins_line = lexer->at == 0 || rest(lexer)[-1] == '\n';
    String text = take(lexer, end - lexer->at);
    if (end == lexer->source.length || tag[2] == '+' || (tag[1] == '{' && tag[2] != '-')) {
        return text;
    }
    String stripped = string_strip(lexer->work, text, NULL, SIDE_RIGHT);
    size_t line_start = text.length;
    while (line_start > stripped.length && text.bytes[line_start - 1] != '\n') {
        line_start--;
    }
    bool only_indent = line_start > 0 ? text.bytes[line_start - 1] == '\n' : begins_line;
    if (tag[2] == '-') {
        return stripped;
    }
    return only_indent ? string_slice(text, 0, line_start) : text;
}

// If a block tag that holds only `word` begins at `at`, returns true with `*after` just before its closer.
static bool is_bare_tag(const Lexer *lexer, size_t at, const char *word, Lexer *after) {
    *after = *lexer;
    after->at = at;
    if (strncmp(rest(after), "{%", 2) != 0) {
        return false;
    }
    skip_opener(after);
    skip_spaces(after);
    if (!skip(after, word)) {
        return false;
    }
    skip_spaces(after);
    return strncmp(rest(after) + is_one_of(*rest(after), "-+"), "%}", 2) == 0;
}

static String take_raw(Lexer *lexer) {
    if (!skip(lexer, "%}")) {
        skip_closer(lexer, "%}");
    }
    for (size_t end = lexer->at; end < lexer->source.length; end++) {
        Lexer after;
        if (is_bare_tag(lexer, end, "endraw", &after)) {
            String text = take_text(lexer, end);
            take(lexer, after.at - end);
            skip_closer(lexer, "%}");
            return text;
        }
    }
    fail(lexer, "'raw' is never closed");
    return (String){0};
}

static void skip_comment(Lexer *lexer) {
    Lexer start = *lexer;
    skip_opener(lexer);
    while (!skip_closer(lexer, "#}")) {
        if (lexer->at == lexer->source.length) {
            fail(&start, "a comment is never closed");
            return;
        }
        take(lexer, 1);
    }
}

static Token next_outside_tag(Lexer *lexer) {
    Token token = {.kind = TOKEN_TEXT, .line = lexer->line};
    const char *bytes = lexer->source.bytes;
    size_t end = lexer->at;
    while (end < lexer->source.length && !(bytes[end] == '{' && is_one_of(bytes[end + 1], "{%#"))) {
        end++;
    }
    Lexer after;
    if (end > lexer->at) {
        token.text = take_text(lexer, end);
    } else if (bytes[end + 1] == '#') {
        skip_comment(lexer);
    } else if (is_bare_tag(lexer, end, "raw", &after)) {
        *lexer = after;
        token.text = take_raw(lexer);
    } else {
        token.kind = bytes[end + 1] == '{' ? TOKEN_OPEN_OUTPUT : TOKEN_OPEN_BLOCK;
        lexer->closer = bytes[end + 1] == '{' ? "}}" : "%}";
        skip_opener(lexer);
    }
    return token;
}

static int32_t take_code(Lexer *lexer, int base, size_t least, size_t most) {
    char digits[9] = {0};
    size_t count = 0;
    while (count < most && is_one_of(*rest(lexer), base == 8 ? "01234567" : HEX_DIGITS)) {
        digits[count++] = take(lexer, 1).bytes[0];
    }
    long code = strtol(digits, NULL, base);
    if (count < least || code > 0x10ffff) {
        fail(lexer, "a malformed escape in a string");
        return 0;
    }
    return (int32_t)code;
}

// What follows a backslash. An escape that Python does not know stays as it is written.
static int32_t take_escape(Lexer *lexer) {
    static const char LETTERS[] = "\\'\"abfnrtv";
    static const char MEANINGS[] = "\\'\"\a\b\f\n\r\t\v";
    char letter = *rest(lexer);
    if (is_one_of(letter, LETTERS)) {
        take(lexer, 1);
        return MEANINGS[strchr(LETTERS, letter) - LETTERS];
    }
    if (is_one_of(letter, "xuU")) {
        size_t count = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
        take(lexer, 1);
        return take_code(lexer, 16, count, count);
    }
    return is_one_of(letter, "01234567") ? take_code(lexer, 8, 1, 3) : '\\';
}

static Value take_string(Lexer *lexer) {
    Lexer start = *lexer;
    char quote = take(lexer, 1).bytes[0];
    String string = {0};
    while (*rest(lexer) != quote && !lexer->work->failed) {
        if (lexer->at == lexer->source.length) {
            fail(&start, "a string is never closed");
        } else if (!skip(lexer, "\\")) {
            string_append(lexer->work, &string, take(lexer, 1));
        } else if (!skip(lexer, "\n")) {
            string_append_code(lexer->work, &string, take_escape(lexer), false);
        }
    }
    take(lexer, *rest(lexer) == quote);
    return value_string(string);
}

static size_t measure_decimal(const char *text, bool after_dot, bool *is_float) {
    size_t size = strspn(text, DIGITS "_");
    size_t whole_size = size;
    if (!after_dot && text[size] == '.' && is_one_of(text[size + 1], DIGITS)) {
        size += 1 + strspn(text + size + 1, DIGITS "_");
    }
    if (!after_dot && is_one_of(text[size], "eE")) {
        size_t digits = size + 1 + is_one_of(text[size + 1], "+-");
        size = is_one_of(text[digits], DIGITS) ? digits + strspn(text + digits, DIGITS) : size;
    }
    *is_float = size > whole_size;
    return size;
}

static Value take_number(Lexer *lexer) {
    int base = skip(lexer, "0x") ? 16 : skip(lexer, "0o") ? 8 : skip(lexer, "0b") ? 2 : 10;
    bool is_float = false;
    // In `pairs.0.1`, "0.1" is two subscripts.
    size_t size = base == 10 ? measure_decimal(rest(lexer), rest(lexer)[-1] == '.', &is_float)
                             : strspn(rest(lexer), HEX_DIGITS "_");
    String written = take(lexer, size);
    char digits[64] = {0};
    size_t count = 0;
    for (size_t i = 0; i < size && count + 1 < sizeof digits; i++) {
        if (written.bytes[i] != '_') {
            digits[count++] = written.bytes[i];
        }
    }
    char *end = NULL;
    errno = 0;
    Value number = is_float ? value_float(strtod(digits, &end)) : value_integer(strtoll(digits, &end, base));
    if (count == 0 || *end != '\0' || size >= sizeof digits || (!is_float && errno != 0)) {
        fail(lexer, "a number is malformed, or beyond 64 bits");
    }
    return number;
}

static bool is_name_byte(char byte) {
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') || is_one_of(byte, DIGITS "_") ||
           (unsigned char)byte >= 0x80;
}

static void skip_symbol(Lexer *lexer) {
    static const char *const PAIRS[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(PAIRS); i++) {
        if (skip(lexer, PAIRS[i])) {
            return;
        }
    }
    char symbol = *rest(lexer);
    if (!is_one_of(symbol, "+-*/%~[](){}<>=.:|,")) {
        fail(lexer, "an unexpected character in a tag");
        return;
    }
    lexer->open_braces += (symbol == '{') - (symbol == '}');
    take(lexer, 1);
}

static Token next_inside_tag(Lexer *lexer) {
    skip_spaces(lexer);
    Token token = {.kind = TOKEN_LITERAL, .line = lexer->line};
    size_t start = lexer->at;
    if (lexer->at == lexer->source.length) {
        token.kind = TOKEN_END;
    } else if (lexer->open_braces == 0 && skip_closer(lexer, lexer->closer)) {
        token.kind = TOKEN_CLOSE;
        lexer->closer = NULL;
    } else if (is_one_of(*rest(lexer), "'\"")) {
        token.value = take_string(lexer);
    } else if (is_one_of(*rest(lexer), DIGITS)) {
        token.value = take_number(lexer);
    } else if (is_name_byte(*rest(lexer))) {
        token.kind = TOKEN_NAME;
        while (is_name_byte(*rest(lexer))) {
            take(lexer, 1);
        }
    } else {
        token.kind = TOKEN_SYMBOL;
        skip_symbol(lexer);
    }
    token.text = string_slice(lexer->source, start, lexer->at);
    return token;
}

Token lexer_next(Lexer *lexer) {
    while (lexer->at < lexer->source.length && !lexer->work->failed) {
        Token token = lexer->closer != NULL ? next_inside_tag(lexer) : next_outside_tag(lexer);
        if (!lexer->work->failed && (token.kind != TOKEN_TEXT || token.text.length > 0)) {
            return token;
        }
    }
    return (Token){.kind = TOKEN_END, .line = lexer->line};
}
