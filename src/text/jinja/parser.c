// The stream of tokens, and the statements made of them.
#include "text/jinja/parser.h"

#include <stdio.h>

#include "base/numbers.h"

Token parser_take(Parser *parser) {
    Token token = parser->token;
    parser->work->line = token.line;
    parser->token = parser->ahead;
    parser->ahead = lexer_next(&parser->lexer);
    return token;
}

bool parser_sees(const Parser *parser, const char *word) {
    const Token *token = &parser->token;
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) && string_is(token->text, word);
}

bool parser_skip(Parser *parser, const char *word) {
    bool seen = parser_sees(parser, word);
    if (seen) {
        parser_take(parser);
    }
    return seen;
}

void parser_refuse(Parser *parser, const char *expected) {
    const Token *token = &parser->token;
    parser->work->line = token->line;
    if (token->kind == TOKEN_END || token->kind == TOKEN_CLOSE) {
        const char *whole = token->kind == TOKEN_END ? "template" : "tag";
        work_fail(parser->work, ERROR_INVALID, "expected %s before the end of the %s", expected, whole);
    } else {
        work_fail(parser->work, ERROR_INVALID, "expected %s, not '%.*s'", expected,
                  STRING_SHOWN(token->text));
    }
}

void parser_expect(Parser *parser, const char *word) {
    if (!parser_skip(parser, word)) {
        char quoted[32];
        (void)snprintf(quoted, sizeof quoted, "'%s'", word);
        parser_refuse(parser, quoted);
    }
}

String parser_expect_name(Parser *parser) {
    if (parser->token.kind != TOKEN_NAME) {
        parser_refuse(parser, "a name");
    }
    return parser_take(parser).text;
}

Node *parser_node(Parser *parser, Node node) {
    node.line = parser->work->line;
    Node *copy = work_copy(parser->work, &node, sizeof node);
    return copy != NULL ? copy : parser->spare;
}

Node **chain_append(Node **end, Node *node) {
    *end = node;
    return &node->next;
}

static void close_tag(Parser *parser) {
    if (parser->token.kind != TOKEN_CLOSE) {
        parser_refuse(parser, "the end of the tag");
    }
    parser_take(parser);
}

static Node *parse_statements(Parser *parser);

// Closes the tag, and reads up to the name in the next tag that begins no statement.
static Node *parse_body(Parser *parser, bool in_loop) {
    parser_skip(parser, ":");
    close_tag(parser);
    if (!work_enter(parser->work)) {
        return NULL;
    }
    bool outer = parser->in_loop;
    parser->in_loop = in_loop;
    Node *body = parse_statements(parser);
    parser->in_loop = outer;
    work_leave(parser->work);
    return body;
}

static Node *parse_capture(Parser *parser, Node *capture, const char *ender) {
    capture->body = parse_body(parser, false);
    parser_expect(parser, ender);
    return capture;
}

static Node *parse_if(Parser *parser) {
    Node *node = parser_node(parser, (Node){.kind = NODE_IF});
    Node **end = &node->items;
    do {
        Node *branch = parser_node(parser, (Node){.condition = parse_tuple(parser, parse_disjunction)});
        branch->body = parse_body(parser, parser->in_loop);
        end = chain_append(end, branch);
    } while (parser_skip(parser, "elif"));
    if (parser_skip(parser, "else")) {
        chain_append(end, parser_node(parser, (Node){.body = parse_body(parser, parser->in_loop)}));
    }
    parser_expect(parser, "endif");
    return node;
}

static Node *parse_target(Parser *parser) {
    Node *target = parse_primary(parser);
    if (target->kind == NODE_NAME && parser_skip(parser, ".")) {
        Node attribute = {.kind = NODE_ATTRIBUTE, .left = target, .name = parser_expect_name(parser)};
        return parser_node(parser, attribute);
    }
    if (target->kind != NODE_NAME && target->kind != NODE_TUPLE) {
        work_fail(parser->work, ERROR_INVALID, "only names can be assigned to");
    }
    return target;
}

static Node *parse_for(Parser *parser) {
    Node *node = parser_node(parser, (Node){.kind = NODE_FOR, .left = parse_tuple(parser, parse_target)});
    parser_expect(parser, "in");
    node->right = parse_tuple(parser, parse_disjunction);
    node->condition = parser_skip(parser, "if") ? parse_expression(parser) : NULL;
    if (parser_skip(parser, "recursive")) {
        work_fail(parser->work, ERROR_UNSUPPORTED, "recursive loops are not supported");
    }
    node->body = parse_body(parser, true);
    node->otherwise = parser_skip(parser, "else") ? parse_body(parser, parser->in_loop) : NULL;
    parser_expect(parser, "endfor");
    return node;
}

static Node *parse_filters(Parser *parser, Node *input) {
    while (parser_skip(parser, "|")) {
        input = parse_filter(parser, input);
    }
    return input;
}

static Node *parse_set(Parser *parser) {
    Node *node = parser_node(parser, (Node){.kind = NODE_SET, .left = parse_tuple(parser, parse_target)});
    if (parser_skip(parser, "=")) {
        node->right = parse_tuple(parser, parse_expression);
        return node;
    }
    Node *capture = parser_node(parser, (Node){.kind = NODE_CAPTURE});
    node->right = parse_filters(parser, capture);
    parse_capture(parser, capture, "endset");
    return node;
}

static Node *parse_filter_block(Parser *parser) {
    Node *capture = parser_node(parser, (Node){.kind = NODE_CAPTURE});
    Node *filtered = parse_filters(parser, parse_filter(parser, capture));
    parse_capture(parser, capture, "endfilter");
    return parser_node(parser, (Node){.kind = NODE_PRINT, .right = filtered});
}

// It marks the assistant's words for training, and prints them unchanged.
static Node *parse_generation(Parser *parser) {
    Node *capture = parse_capture(parser, parser_node(parser, (Node){.kind = NODE_CAPTURE}), "endgeneration");
    return parser_node(parser, (Node){.kind = NODE_PRINT, .right = capture});
}

static Node *parse_with(Parser *parser) {
    Node *node = parser_node(parser, (Node){.kind = NODE_WITH});
    for (Node **end = &node->items; parser->token.kind == TOKEN_NAME;) {
        Node *set = parser_node(parser, (Node){.kind = NODE_SET, .left = parse_target(parser)});
        parser_expect(parser, "=");
        set->right = parse_expression(parser);
        end = chain_append(end, set);
        if (!parser_skip(parser, ",")) {
            break;
        }
    }
    node->body = parse_body(parser, parser->in_loop);
    parser_expect(parser, "endwith");
    return node;
}

// What follows a "(".
static Node *parse_parameters(Parser *parser) {
    Node *first = NULL;
    for (Node **end = &first; parser->token.kind == TOKEN_NAME;) {
        Node *parameter = parser_node(parser, (Node){.kind = NODE_KEYWORD, .name = parser_take(parser).text});
        parameter->right = parser_skip(parser, "=") ? parse_expression(parser) : NULL;
        end = chain_append(end, parameter);
        if (!parser_skip(parser, ",")) {
            break;
        }
    }
    parser_expect(parser, ")");
    return first;
}

static Node *parse_macro(Parser *parser) {
    Node *node = parser_node(parser, (Node){.kind = NODE_MACRO, .name = parser_expect_name(parser)});
    parser_expect(parser, "(");
    node->items = parse_parameters(parser);
    return parse_capture(parser, node, "endmacro");
}

static Node *parse_call_block(Parser *parser) {
    Node *node = parser_node(parser, (Node){.kind = NODE_CALL_BLOCK, .name = string_of("caller")});
    node->items = parser_skip(parser, "(") ? parse_parameters(parser) : NULL;
    node->right = parse_expression(parser);
    if (node->right->kind != NODE_CALL) {
        work_fail(parser->work, ERROR_INVALID, "'call' needs a call");
    }
    return parse_capture(parser, node, "endcall");
}

static Node *loop_control(Parser *parser, NodeKind kind) {
    if (!parser->in_loop) {
        work_fail(parser->work, ERROR_INVALID, "'break' and 'continue' belong directly in a loop");
    }
    return parser_node(parser, (Node){.kind = kind});
}

static Node *parse_break(Parser *parser) {
    return loop_control(parser, NODE_BREAK);
}

static Node *parse_continue(Parser *parser) {
    return loop_control(parser, NODE_CONTINUE);
}

// What follows a "{%". NULL if the tag begins no statement.
static Node *parse_block(Parser *parser) {
    static const struct {
        const char *word;
        Node *(*parse)(Parser *);
    } BLOCKS[] = {
        {"if", parse_if},           {"for", parse_for},
        {"set", parse_set},         {"macro", parse_macro},
        {"with", parse_with},       {"filter", parse_filter_block},
        {"call", parse_call_block}, {"generation", parse_generation},
        {"break", parse_break},     {"continue", parse_continue},
    };
    for (size_t i = 0; i < COUNT_OF(BLOCKS); i++) {
        if (parser_skip(parser, BLOCKS[i].word)) {
            return BLOCKS[i].parse(parser);
        }
    }
    return NULL;
}

static Node *parse_statement(Parser *parser) {
    Token token = parser_take(parser);
    Node *node = NULL;
    if (token.kind == TOKEN_TEXT) {
        Node *text = parser_node(parser, (Node){.kind = NODE_CONSTANT, .value = value_string(token.text)});
        return parser_node(parser, (Node){.kind = NODE_PRINT, .right = text});
    }
    if (token.kind == TOKEN_OPEN_OUTPUT) {
        node =
            parser_node(parser, (Node){.kind = NODE_PRINT, .right = parse_tuple(parser, parse_expression)});
    } else if (token.kind == TOKEN_OPEN_BLOCK) {
        node = parse_block(parser);
    }
    if (node != NULL) {
        close_tag(parser);
    } else if (token.kind == TOKEN_OPEN_BLOCK && parser->token.kind != TOKEN_NAME) {
        parser_refuse(parser, "the name of a tag");
    }
    return node;
}

static Node *parse_statements(Parser *parser) {
    Node *first = NULL;
    for (Node **end = &first; !parser->work->failed;) {
        Node *node = parse_statement(parser);
        if (node == NULL) {
            break;
        }
        end = chain_append(end, node);
    }
    return first;
}

const Node *syntax_parse(Work *work, const char *source, size_t length) {
    Parser parser = {.work = work, .lexer = lexer_start(work, source, length)};
    parser.spare = work_copy(work, &(Node){0}, sizeof(Node));
    if (parser.spare == NULL) {
        return NULL;
    }
    parser.token = lexer_next(&parser.lexer);
    parser.ahead = lexer_next(&parser.lexer);
    const Node *statements = parse_statements(&parser);
    if (parser.token.kind != TOKEN_END) {
        String name = parser_take(&parser).text;
        work_fail(work, ERROR_INVALID, "the tag '%.*s' is unknown or out of place", STRING_SHOWN(name));
    }
    return work->failed ? NULL : statements;
}
