// Expressions, by recursive descent from the loosest binding to the tightest.
#include "text/jinja/parser.h"

#include "base/numbers.h"

// Jinja's own order: "~" binds tighter than "+", and "**" groups from the left.
typedef enum Level {
    LEVEL_COMPARISON,
    LEVEL_SUM,
    LEVEL_JOIN,
    LEVEL_PRODUCT,
    LEVEL_POWER,
    LEVEL_UNARY,
} Level;

static const struct {
    const char *word;
    Level level;
    Operation operation;
} OPERATORS[] = {
    {"==", LEVEL_COMPARISON, OPERATION_EQUAL},  {"!=", LEVEL_COMPARISON, OPERATION_UNEQUAL},
    {"<", LEVEL_COMPARISON, OPERATION_LESS},    {"<=", LEVEL_COMPARISON, OPERATION_AT_MOST},
    {">", LEVEL_COMPARISON, OPERATION_GREATER}, {">=", LEVEL_COMPARISON, OPERATION_AT_LEAST},
    {"in", LEVEL_COMPARISON, OPERATION_IN},     {"+", LEVEL_SUM, OPERATION_ADD},
    {"-", LEVEL_SUM, OPERATION_SUBTRACT},       {"~", LEVEL_JOIN, OPERATION_JOIN},
    {"*", LEVEL_PRODUCT, OPERATION_MULTIPLY},   {"/", LEVEL_PRODUCT, OPERATION_DIVIDE},
    {"//", LEVEL_PRODUCT, OPERATION_FLOOR},     {"%", LEVEL_PRODUCT, OPERATION_MODULO},
    {"**", LEVEL_POWER, OPERATION_POWER},
};

static bool skip_operator(Parser *parser, Level level, Operation *operation) {
    if (level == LEVEL_COMPARISON && string_is(parser->ahead.text, "in") && parser_skip(parser, "not")) {
        parser_take(parser);
        *operation = OPERATION_NOT_IN;
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(OPERATORS); i++) {
        if (OPERATORS[i].level == level && parser_skip(parser, OPERATORS[i].word)) {
            *operation = OPERATORS[i].operation;
            return true;
        }
    }
    return false;
}

// Every cycle of the grammar goes through here, so that nesting is bounded.
static Node *descend(Parser *parser, Node *parse(Parser *)) {
    if (!work_enter(parser->work)) {
        return parser->spare;
    }
    Node *node = parse(parser);
    work_leave(parser->work);
    return node;
}

// Whether another item comes before `closer`. Skips the comma before it, or the closer.
static bool has_item(Parser *parser, bool is_first, const char *closer) {
    if (!is_first && !parser_skip(parser, ",")) {
        parser_expect(parser, closer);
        return false;
    }
    return !parser_skip(parser, closer) && !parser->work->failed;
}

static Node *parse_collection(Parser *parser, NodeKind kind, const char *closer) {
    Node *node = parser_node(parser, (Node){.kind = kind});
    for (Node **end = &node->items; has_item(parser, node->items == NULL, closer);) {
        end = chain_append(end, parse_expression(parser));
        if (kind == NODE_DICT) {
            parser_expect(parser, ":");
            end = chain_append(end, parse_expression(parser));
        }
    }
    return node;
}

static Node *constant(Parser *parser, Value value) {
    return parser_node(parser, (Node){.kind = NODE_CONSTANT, .value = value});
}

static Node *parse_literal(Parser *parser) {
    Value value = parser_take(parser).value;
    if (value.kind == VALUE_STRING) {
        while (parser->token.value.kind == VALUE_STRING) {
            string_append(parser->work, &value.string, parser_take(parser).value.string);
        }
        // Renderings share this string, so none of them may grow it in place.
        value.string.store = NULL;
    }
    return constant(parser, value);
}

static Node *parse_name(Parser *parser) {
    String name = parser_take(parser).text;
    if (string_is(name, "true") || string_is(name, "True")) {
        return constant(parser, value_boolean(true));
    }
    if (string_is(name, "false") || string_is(name, "False")) {
        return constant(parser, value_boolean(false));
    }
    if (string_is(name, "none") || string_is(name, "None")) {
        return constant(parser, NONE);
    }
    return parser_node(parser, (Node){.kind = NODE_NAME, .name = name});
}

static Node *parse_bracketed(Parser *parser) {
    if (parser_skip(parser, ")")) {
        return parser_node(parser, (Node){.kind = NODE_TUPLE});
    }
    Node *node = parse_tuple(parser, parse_expression);
    parser_expect(parser, ")");
    return node;
}

Node *parse_primary(Parser *parser) {
    if (parser->token.kind == TOKEN_LITERAL) {
        return parse_literal(parser);
    }
    if (parser->token.kind == TOKEN_NAME) {
        return parse_name(parser);
    }
    if (parser_skip(parser, "(")) {
        return descend(parser, parse_bracketed);
    }
    if (parser_skip(parser, "[")) {
        return parse_collection(parser, NODE_LIST, "]");
    }
    if (parser_skip(parser, "{")) {
        return parse_collection(parser, NODE_DICT, "}");
    }
    parser_refuse(parser, "an expression");
    return parser->spare;
}

static Node *parse_argument(Parser *parser) {
    Node node = {.kind = NODE_SPREAD};
    if (parser->token.kind == TOKEN_NAME && string_is(parser->ahead.text, "=")) {
        node = (Node){.kind = NODE_KEYWORD, .name = parser_take(parser).text};
        parser_take(parser);
    } else if (parser_skip(parser, "*")) {
        node.operation = OPERATION_MULTIPLY;
    } else if (parser_skip(parser, "**")) {
        node.operation = OPERATION_POWER;
    } else {
        return parse_expression(parser);
    }
    node.right = parse_expression(parser);
    return parser_node(parser, node);
}

// What follows a "(".
static Node *parse_arguments(Parser *parser) {
    Node *first = NULL;
    for (Node **end = &first; has_item(parser, first == NULL, ")");) {
        end = chain_append(end, parse_argument(parser));
    }
    return first;
}

static Node *parse_bound(Parser *parser) {
    return parser_sees(parser, ":") || parser_sees(parser, "]") ? constant(parser, NONE)
                                                                : parse_expression(parser);
}

static Node *parse_subscript(Parser *parser, Node *left) {
    Node *start = parser_sees(parser, ":") ? constant(parser, NONE) : parse_expression(parser);
    Node node = {.kind = NODE_ITEM, .left = left, .right = start};
    if (parser_skip(parser, ":")) {
        node = (Node){.kind = NODE_SLICE, .left = left, .items = start};
        Node **end = chain_append(&start->next, parse_bound(parser));
        chain_append(end, parser_skip(parser, ":") ? parse_bound(parser) : constant(parser, NONE));
    }
    parser_expect(parser, "]");
    return parser_node(parser, node);
}

static Node *parse_attribute(Parser *parser, Node *left) {
    if (parser->token.value.kind == VALUE_INTEGER) {
        return parser_node(parser, (Node){.kind = NODE_ITEM, .left = left, .right = parse_literal(parser)});
    }
    return parser_node(parser,
                       (Node){.kind = NODE_ATTRIBUTE, .left = left, .name = parser_expect_name(parser)});
}

static Node *parse_call(Parser *parser, Node *callee) {
    Node *node = parser_node(parser, (Node){.kind = NODE_CALL, .left = callee});
    node->items = parse_arguments(parser);
    return node;
}

static Node *parse_postfix(Parser *parser, Node *node) {
    for (;;) {
        if (parser_skip(parser, ".")) {
            node = parse_attribute(parser, node);
        } else if (parser_skip(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (parser_skip(parser, "(")) {
            node = parse_call(parser, node);
        } else {
            return node;
        }
    }
}

Node *parse_filter(Parser *parser, Node *input) {
    Node *node =
        parser_node(parser, (Node){.kind = NODE_FILTER, .left = input, .name = parser_expect_name(parser)});
    node->items = parser_skip(parser, "(") ? parse_arguments(parser) : NULL;
    return node;
}

// As in `n is divisibleby 3`.
static bool sees_bare_argument(const Parser *parser) {
    if (parser->token.kind == TOKEN_NAME) {
        return !parser_sees(parser, "else") && !parser_sees(parser, "or") && !parser_sees(parser, "and");
    }
    return parser->token.kind == TOKEN_LITERAL || parser_sees(parser, "[") || parser_sees(parser, "{");
}

static Node *parse_test(Parser *parser, Node *input) {
    bool negated = parser_skip(parser, "not");
    Node *node =
        parser_node(parser, (Node){.kind = NODE_TEST, .left = input, .name = parser_expect_name(parser)});
    if (parser_skip(parser, "(")) {
        node->items = parse_arguments(parser);
    } else if (sees_bare_argument(parser)) {
        node->items = parse_postfix(parser, parse_primary(parser));
    }
    return negated ? parser_node(parser, (Node){.kind = NODE_NOT, .right = node}) : node;
}

static Node *parse_signed(Parser *parser) {
    Operation operation;
    if (skip_operator(parser, LEVEL_SUM, &operation)) {
        Node *right = descend(parser, parse_signed);
        return parser_node(parser, (Node){.kind = NODE_SIGN, .operation = operation, .right = right});
    }
    return parse_postfix(parser, parse_primary(parser));
}

static Node *parse_unary(Parser *parser) {
    Node *node = parse_signed(parser);
    for (;;) {
        if (parser_skip(parser, "|")) {
            node = parse_filter(parser, node);
        } else if (parser_skip(parser, "is")) {
            node = parse_test(parser, node);
        } else if (parser_skip(parser, "(")) {
            node = parse_call(parser, node);
        } else {
            return node;
        }
    }
}

static Node *parse_arithmetic(Parser *parser, Level level) {
    if (level == LEVEL_UNARY) {
        return descend(parser, parse_unary);
    }
    Node *node = parse_arithmetic(parser, level + 1);
    Operation operation;
    while (skip_operator(parser, level, &operation)) {
        node = parser_node(parser, (Node){.kind = NODE_OPERATION, .operation = operation, .left = node});
        node->right = parse_arithmetic(parser, level + 1);
    }
    return node;
}

static Node *parse_comparison(Parser *parser) {
    Node *left = parse_arithmetic(parser, LEVEL_SUM);
    Node *first = NULL;
    Operation operation;
    for (Node **end = &first; skip_operator(parser, LEVEL_COMPARISON, &operation);) {
        Node *link = parser_node(parser, (Node){.kind = NODE_OPERATION, .operation = operation});
        link->right = parse_arithmetic(parser, LEVEL_SUM);
        end = chain_append(end, link);
    }
    return first == NULL ? left
                         : parser_node(parser, (Node){.kind = NODE_COMPARE, .left = left, .items = first});
}

static Node *parse_negation(Parser *parser) {
    if (parser_skip(parser, "not")) {
        return parser_node(parser, (Node){.kind = NODE_NOT, .right = descend(parser, parse_negation)});
    }
    return parse_comparison(parser);
}

static Node *parse_conjunction(Parser *parser) {
    Node *node = parse_negation(parser);
    while (parser_skip(parser, "and")) {
        node = parser_node(parser, (Node){.kind = NODE_AND, .left = node, .right = parse_negation(parser)});
    }
    return node;
}

Node *parse_disjunction(Parser *parser) {
    Node *node = parse_conjunction(parser);
    while (parser_skip(parser, "or")) {
        node = parser_node(parser, (Node){.kind = NODE_OR, .left = node, .right = parse_conjunction(parser)});
    }
    return node;
}

static Node *parse_choice(Parser *parser) {
    Node *node = descend(parser, parse_disjunction);
    while (parser_skip(parser, "if")) {
        node = parser_node(parser, (Node){.kind = NODE_CHOICE, .left = node});
        node->condition = parse_disjunction(parser);
        node->right = parser_skip(parser, "else") ? parse_expression(parser) : NULL;
    }
    return node;
}

Node *parse_expression(Parser *parser) {
    return descend(parser, parse_choice);
}

Node *parse_tuple(Parser *parser, Node *parse_item(Parser *)) {
    Node *first = parse_item(parser);
    if (!parser_sees(parser, ",")) {
        return first;
    }
    Node **end = &first->next;
    while (parser_skip(parser, ",") && parser->token.kind != TOKEN_CLOSE && !parser_sees(parser, ")")) {
        end = chain_append(end, parse_item(parser));
    }
    return parser_node(parser, (Node){.kind = NODE_TUPLE, .items = first});
}
