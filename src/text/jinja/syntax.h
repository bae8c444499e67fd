// A parsed template.
#pragma once

#include "text/jinja/operators.h"

// Each comment names the fields of Node that the kind uses; brackets mark those that may be NULL.
typedef enum NodeKind {
    NODE_CONSTANT,  // value
    NODE_NAME,      // name
    NODE_LIST,      // items
    NODE_TUPLE,     // items
    NODE_DICT,      // items: a key, its value, the next key...
    NODE_ATTRIBUTE, // left.name
    NODE_ITEM,      // left[right]
    NODE_SLICE,     // left[items]: start, stop and step
    NODE_CALL,      // left(items)
    NODE_FILTER,    // left | name(items)
    NODE_TEST,      // left is name(items)
    NODE_KEYWORD,   // name=[right], among arguments and parameters
    NODE_SPREAD,    // *right or **right, among arguments: `operation` tells which
    NODE_NOT,       // not right
    NODE_AND,       // left and right
    NODE_OR,        // left or right
    NODE_SIGN,      // operation right
    NODE_OPERATION, // left operation right
    NODE_COMPARE,   // left, then items that each hold an operation and a right
    NODE_CHOICE,    // left if condition else [right]
    NODE_CAPTURE,   // what `body` prints, in a scope of its own

    NODE_PRINT,      // right
    NODE_IF,         // items that each hold a [condition] and a body
    NODE_FOR,        // for left in right if [condition]: body, else otherwise
    NODE_SET,        // left = right
    NODE_WITH,       // items, which are NODE_SETs, hold in body
    NODE_MACRO,      // name(items): body
    NODE_CALL_BLOCK, // the call `right`, whose `caller` has items and body as a macro does
    NODE_BREAK,
    NODE_CONTINUE,
} NodeKind;

typedef struct Node Node;

struct Node {
    NodeKind kind;
    int line;
    Operation operation;
    String name;
    Value value;
    Node *left;
    Node *right;
    Node *condition;
    Node *items; // this and the next two are chains, which may be empty
    Node *body;
    Node *otherwise;
    Node *next; // in its chain
};

// The template's chain of statements, which belongs to `work`. It means nothing if the work has failed.
const Node *syntax_parse(Work *work, const char *source, size_t length);

// What the statements print, given the variables.
String syntax_render(Work *work, const Node *statements, Dict variables);
