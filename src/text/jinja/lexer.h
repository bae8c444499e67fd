// Cuts a template into tokens, dropping comments and the white space that tags swallow.
#pragma once

#include "text/jinja/value.h"

typedef enum TokenKind {
    TOKEN_END,
    TOKEN_TEXT,
    TOKEN_OPEN_OUTPUT, // {{
    TOKEN_OPEN_BLOCK,  // {%
    TOKEN_CLOSE,       // }} or %}
    TOKEN_NAME,
    TOKEN_SYMBOL,
    TOKEN_LITERAL,
} TokenKind;

typedef struct Token {
    TokenKind kind;
    int line;
    String text; // as written
    Value value; // of a literal
} Token;

// A zeroed Lexer is not ready: see lexer_start.
typedef struct Lexer {
    Work *work;
    String source;
    size_t at;
    int line;
    const char *closer; // "}}" or "%}" inside a tag, else NULL
    int open_braces;    // "}}" closes a tag only outside a dict
} Lexer;

// Tokens point into a copy of `source` that belongs to `work`.
Lexer lexer_start(Work *work, const char *source, size_t length);

// Gives TOKEN_END for ever once the source is used up or the work has failed.
Token lexer_next(Lexer *lexer);
