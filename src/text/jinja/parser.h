// What the parsers of statements and of expressions share. No function here returns NULL for a failure.
#pragma once

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

typedef struct Parser {
    Work *work;
    Lexer lexer;
    Token token; // the next one to be used
    Token ahead; // the one after it
    bool in_loop;
    Node *spare; // stands in for a node when memory has run out
} Parser;

Token parser_take(Parser *parser);

// `word` is a name or a symbol.
bool parser_sees(const Parser *parser, const char *word);
bool parser_skip(Parser *parser, const char *word);
void parser_expect(Parser *parser, const char *word);
String parser_expect_name(Parser *parser);

// Fails, saying that the next token is not the `expected` thing.
void parser_refuse(Parser *parser, const char *expected);

// A copy of `node` at the present line.
Node *parser_node(Parser *parser, Node node);

// Puts `node` at the end of a chain, and returns the new end.
Node **chain_append(Node **end, Node *node);

Node *parse_expression(Parser *parser);
Node *parse_primary(Parser *parser);

// Stops before an inline `if`, which a `for` needs for itself.
Node *parse_disjunction(Parser *parser);

// One item, or a tuple of several that has no brackets of its own.
Node *parse_tuple(Parser *parser, Node *parse_item(Parser *));

// What follows a "|".
Node *parse_filter(Parser *parser, Node *input);
