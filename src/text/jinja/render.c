// Walks a parsed template: expressions give values, and statements print.
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/jinja/syntax.h"

typedef struct Scope Scope;

// A template, a macro's call, a pass of a loop and a captured block each have one; an `if` has none.
struct Scope {
    Dict names;
    const Scope *outer;
};

struct Macro {
    const Node *definition;
    const Scope *scope;
};

// How a statement ends.
typedef enum Flow {
    FLOW_ON,
    FLOW_CONTINUE,
    FLOW_BREAK,
} Flow;

static Value evaluate(Work *work, const Scope *scope, const Node *node);
static Flow run(Work *work, Scope *scope, const Node *statements, String *output);

// A macro may outlive the block that defines it, so scopes are not on the stack. NULL if the work fails.
static Scope *open_scope(Work *work, const Scope *outer) {
    return work_copy(work, &(Scope){.outer = outer}, sizeof(Scope));
}

static Value look_up(Work *work, const Scope *scope, String name) {
    for (; scope != NULL; scope = scope->outer) {
        const Value *found = dict_find(work, scope->names, value_string(name));
        if (found != NULL) {
            return *found;
        }
    }
    return function_find(name);
}

static Value capture(Work *work, Scope *scope, const Node *statements) {
    String output = {0};
    if (scope != NULL) {
        run(work, scope, statements, &output);
    }
    return value_string(output);
}

static void spread_named(Work *work, Call *call, Value given) {
    if (given.kind != VALUE_DICT) {
        value_refuse(work, given, "a dict");
        return;
    }
    for (size_t i = 0; i < given.dict.count; i++) {
        const Entry *entry = &given.dict.entries[i];
        dict_set(work, &call->named, value_string(value_as_string(work, entry->key)), entry->value);
    }
}

static Call evaluate_arguments(Work *work, const Scope *scope, const Node *first) {
    Call call = {0};
    for (const Node *node = first; node != NULL; node = node->next) {
        if (node->kind == NODE_KEYWORD) {
            dict_set(work, &call.named, value_string(node->name), evaluate(work, scope, node->right));
        } else if (node->kind == NODE_SPREAD && node->operation == OPERATION_POWER) {
            spread_named(work, &call, evaluate(work, scope, node->right));
        } else if (node->kind == NODE_SPREAD) {
            list_push_all(work, &call.positional, value_items(work, evaluate(work, scope, node->right)));
        } else {
            list_push(work, &call.positional, evaluate(work, scope, node));
        }
    }
    return call;
}

static Value call_macro(Work *work, const Macro *macro, const Call *call) {
    Scope *scope = open_scope(work, macro->scope);
    if (scope == NULL) {
        return UNDEFINED;
    }
    size_t used = 0;
    for (const Node *parameter = macro->definition->items; parameter != NULL; parameter = parameter->next) {
        Value name = value_string(parameter->name);
        const Value *given = used < call->positional.count ? &call->positional.items[used]
                                                           : dict_find(work, call->named, name);
        Value value = {.kind = VALUE_UNDEFINED, .string = parameter->name};
        if (given != NULL) {
            value = *given;
            used++;
        } else if (parameter->right != NULL) {
            value = evaluate(work, scope, parameter->right);
        }
        dict_set(work, &scope->names, name, value);
    }
    if (call->self.kind == VALUE_MACRO) {
        dict_set(work, &scope->names, value_text("caller"), call->self);
    }
    if (used < call->positional.count + call->named.count) {
        work_fail(work, ERROR_INVALID, "the macro '%.*s' is given an argument that it does not take",
                  STRING_SHOWN(macro->definition->name));
    }
    return capture(work, scope, macro->definition->body);
}

// `caller` is a macro for a call block, and otherwise undefined.
static Value evaluate_call(Work *work, const Scope *scope, const Node *node, Value caller) {
    Value callee = evaluate(work, scope, node->left);
    Call call = evaluate_arguments(work, scope, node->items);
    work->line = node->line;
    if (callee.kind == VALUE_MACRO) {
        call.self = caller;
        return call_macro(work, callee.macro, &call);
    }
    if (callee.kind != VALUE_FUNCTION) {
        return value_refuse(work, callee, "something to call");
    }
    call.self = callee.self != NULL ? *callee.self : UNDEFINED;
    return builtin_run(work, callee.builtin, &call);
}

static Value evaluate_filter_or_test(Work *work, const Scope *scope, const Node *node) {
    Value input = evaluate(work, scope, node->left);
    Call call = evaluate_arguments(work, scope, node->items);
    call.self = input;
    work->line = node->line;
    return node->kind == NODE_FILTER ? filter_apply(work, node->name, &call)
                                     : test_apply(work, node->name, &call);
}

static Value evaluate_collection(Work *work, const Scope *scope, const Node *node) {
    List items = evaluate_arguments(work, scope, node->items).positional;
    if (node->kind != NODE_DICT) {
        return value_list(node->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, items);
    }
    Dict dict = {0};
    for (size_t i = 0; i + 1 < items.count; i += 2) {
        dict_set(work, &dict, items.items[i], items.items[i + 1]);
    }
    return value_dict(dict);
}

static Value evaluate_slice(Work *work, const Scope *scope, const Node *node) {
    Value owner = evaluate(work, scope, node->left);
    List bounds = evaluate_arguments(work, scope, node->items).positional;
    return bounds.count == 3 ? value_slice(work, owner, bounds.items[0], bounds.items[1], bounds.items[2])
                             : UNDEFINED;
}

static Value evaluate_comparison(Work *work, const Scope *scope, const Node *node) {
    Value left = evaluate(work, scope, node->left);
    for (const Node *link = node->items; link != NULL; link = link->next) {
        Value right = evaluate(work, scope, link->right);
        if (!value_is_true(value_operate(work, link->operation, left, right))) {
            return value_boolean(false);
        }
        left = right;
    }
    return value_boolean(true);
}

static Value evaluate_binary(Work *work, const Scope *scope, const Node *node) {
    Value left = evaluate(work, scope, node->left);
    if (node->kind == NODE_AND || node->kind == NODE_OR) {
        return value_is_true(left) == (node->kind == NODE_OR) ? left : evaluate(work, scope, node->right);
    }
    Value right = evaluate(work, scope, node->right);
    work->line = node->line;
    return node->kind == NODE_ITEM ? value_item(work, left, right)
                                   : value_operate(work, node->operation, left, right);
}

static Value evaluate_sign(Work *work, const Scope *scope, const Node *node) {
    Value number = evaluate(work, scope, node->right);
    if (!value_is_number(number)) {
        return value_refuse(work, number, "a number");
    }
    return value_operate(work, OPERATION_MULTIPLY, number,
                         value_integer(node->operation == OPERATION_ADD ? 1 : -1));
}

static Value evaluate_choice(Work *work, const Scope *scope, const Node *node) {
    const Node *chosen = value_is_true(evaluate(work, scope, node->condition)) ? node->left : node->right;
    return chosen != NULL ? evaluate(work, scope, chosen) : UNDEFINED;
}

static Value evaluate_constant(Work *work, const Scope *scope, const Node *node) {
    (void)work;
    (void)scope;
    return node->value;
}

static Value evaluate_name(Work *work, const Scope *scope, const Node *node) {
    return look_up(work, scope, node->name);
}

static Value evaluate_attribute(Work *work, const Scope *scope, const Node *node) {
    return value_attribute(work, evaluate(work, scope, node->left), node->name);
}

static Value evaluate_plain_call(Work *work, const Scope *scope, const Node *node) {
    return evaluate_call(work, scope, node, UNDEFINED);
}

static Value evaluate_not(Work *work, const Scope *scope, const Node *node) {
    return value_boolean(!value_is_true(evaluate(work, scope, node->right)));
}

static Value evaluate_capture(Work *work, const Scope *scope, const Node *node) {
    return capture(work, open_scope(work, scope), node->body);
}

// A table and not a switch, which would inline them all into one large frame of the recursion.
static Value (*const EVALUATORS[])(Work *, const Scope *, const Node *) = {
    [NODE_CONSTANT] = evaluate_constant,   [NODE_NAME] = evaluate_name,
    [NODE_LIST] = evaluate_collection,     [NODE_TUPLE] = evaluate_collection,
    [NODE_DICT] = evaluate_collection,     [NODE_ATTRIBUTE] = evaluate_attribute,
    [NODE_ITEM] = evaluate_binary,         [NODE_SLICE] = evaluate_slice,
    [NODE_CALL] = evaluate_plain_call,     [NODE_FILTER] = evaluate_filter_or_test,
    [NODE_TEST] = evaluate_filter_or_test, [NODE_NOT] = evaluate_not,
    [NODE_AND] = evaluate_binary,          [NODE_OR] = evaluate_binary,
    [NODE_SIGN] = evaluate_sign,           [NODE_OPERATION] = evaluate_binary,
    [NODE_COMPARE] = evaluate_comparison,  [NODE_CHOICE] = evaluate_choice,
    [NODE_CAPTURE] = evaluate_capture,
};

static Value evaluate(Work *work, const Scope *scope, const Node *node) {
    work->line = node->line;
    if (!work_enter(work)) {
        return UNDEFINED;
    }
    Value value = EVALUATORS[node->kind](work, scope, node);
    work_leave(work);
    return work->failed ? UNDEFINED : value;
}

static void assign(Work *work, Scope *scope, const Node *target, Value value) {
    if (target->kind == NODE_NAME) {
        dict_set(work, &scope->names, value_string(target->name), value);
    } else if (target->kind == NODE_ATTRIBUTE) {
        Value owner = evaluate(work, scope, target->left);
        if (owner.kind == VALUE_NAMESPACE) {
            dict_set(work, owner.attributes, value_string(target->name), value);
        } else {
            value_refuse(work, owner, "a namespace");
        }
    } else {
        List items = value_items(work, value);
        const Node *part = target->items;
        size_t used = 0;
        for (; part != NULL && used < items.count; part = part->next) {
            assign(work, scope, part, items.items[used++]);
        }
        if (target->kind != NODE_TUPLE || part != NULL || used < items.count) {
            work_fail(work, ERROR_INVALID, "%zu values do not fit the names they are unpacked into",
                      items.count);
        }
    }
}

static List keep_matching(Work *work, Scope *pass, const Node *node, List items) {
    List kept = {0};
    for (size_t i = 0; i < items.count && !work->failed; i++) {
        assign(work, pass, node->left, items.items[i]);
        if (value_is_true(evaluate(work, pass, node->condition))) {
            list_push(work, &kept, items.items[i]);
        }
    }
    return kept;
}

static Flow run_for(Work *work, const Scope *scope, const Node *node, String *output) {
    Scope *pass = open_scope(work, scope);
    Loop *loop = work_allocate(work, sizeof *loop);
    if (pass == NULL || loop == NULL) {
        return FLOW_ON;
    }
    List items = value_items(work, evaluate(work, scope, node->right));
    *loop = (Loop){.items = node->condition != NULL ? keep_matching(work, pass, node, items) : items};
    bool finished_a_pass = false;
    for (size_t i = 0; i < loop->items.count && !work->failed; i++) {
        loop->index = i;
        pass->names.count = 0;
        dict_set(work, &pass->names, value_text("loop"), (Value){.kind = VALUE_LOOP, .loop = loop});
        assign(work, pass, node->left, loop->items.items[i]);
        Flow flow = run(work, pass, node->body, output);
        finished_a_pass |= flow == FLOW_ON;
        if (flow == FLOW_BREAK) {
            break;
        }
    }
    // Jinja2 runs `else` unless some pass reached the end of the body.
    pass->names.count = 0;
    return finished_a_pass ? FLOW_ON : run(work, pass, node->otherwise, output);
}

static Flow run_if(Work *work, Scope *scope, const Node *node, String *output) {
    for (const Node *branch = node->items; branch != NULL; branch = branch->next) {
        if (branch->condition == NULL || value_is_true(evaluate(work, scope, branch->condition))) {
            return run(work, scope, branch->body, output);
        }
    }
    return FLOW_ON;
}

static Flow run_with(Work *work, const Scope *scope, const Node *node, String *output) {
    Scope *inner = open_scope(work, scope);
    if (inner == NULL) {
        return FLOW_ON;
    }
    for (const Node *set = node->items; set != NULL; set = set->next) {
        assign(work, inner, set->left, evaluate(work, scope, set->right));
    }
    return run(work, inner, node->body, output);
}

static Value make_macro(Work *work, const Scope *scope, const Node *definition) {
    const Macro *macro = work_copy(work, &(Macro){definition, scope}, sizeof *macro);
    return macro != NULL ? (Value){.kind = VALUE_MACRO, .macro = macro} : UNDEFINED;
}

static Flow run_statement(Work *work, Scope *scope, const Node *node, String *output) {
    switch (node->kind) {
    case NODE_PRINT:
        string_append(work, output, value_print(work, evaluate(work, scope, node->right)));
        return FLOW_ON;
    case NODE_IF:
        return run_if(work, scope, node, output);
    case NODE_FOR:
        return run_for(work, scope, node, output);
    case NODE_SET:
        assign(work, scope, node->left, evaluate(work, scope, node->right));
        return FLOW_ON;
    case NODE_WITH:
        return run_with(work, scope, node, output);
    case NODE_MACRO:
        dict_set(work, &scope->names, value_string(node->name), make_macro(work, scope, node));
        return FLOW_ON;
    case NODE_CALL_BLOCK:
        string_append(
            work, output,
            value_print(work, evaluate_call(work, scope, node->right, make_macro(work, scope, node))));
        return FLOW_ON;
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

static Flow run(Work *work, Scope *scope, const Node *statements, String *output) {
    Flow flow = FLOW_ON;
    for (const Node *node = statements; node != NULL && flow == FLOW_ON && work_enter(work);
         node = node->next) {
        work->line = node->line;
        flow = run_statement(work, scope, node, output);
        work_leave(work);
    }
    return flow;
}

String syntax_render(Work *work, const Node *statements, Dict variables) {
    Scope scope = {.names = variables};
    return capture(work, &scope, statements).string;
}
