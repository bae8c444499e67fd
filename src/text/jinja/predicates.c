// What may follow `is`.
#include "text/jinja/builtins.h"

#include "text/jinja/print.h"

#define KIND(name) (1 << VALUE_##name)

// Jinja's undefined value has a length, items and a call, all of which are empty or fail.
enum {
    KINDS_NUMBER = KIND(BOOLEAN) | KIND(INTEGER) | KIND(FLOAT),
    KINDS_SEQUENCE = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(DICT),
    KINDS_ITERABLE = KINDS_SEQUENCE | KIND(GENERATOR) | KIND(LOOP),
    KINDS_CALLABLE = KIND(UNDEFINED) | KIND(MACRO) | KIND(FUNCTION) | KIND(LOOP),
};

static Value test_kind(Work *work, const Call *call) {
    (void)work;
    return value_boolean((call->variant & (1 << call->self.kind)) != 0);
}

static Value test_truth(Work *work, const Call *call) {
    (void)work;
    return value_boolean(call->self.kind == VALUE_BOOLEAN && call->self.integer == call->variant);
}

static Value operand(Work *work, const Call *call) {
    if (call->positional.count != 1) {
        work_fail(work, ERROR_INVALID, "the test takes one argument");
        return UNDEFINED;
    }
    return call->positional.items[0];
}

static Value test_operation(Work *work, const Call *call) {
    return value_operate(work, (Operation)call->variant, call->self, operand(work, call));
}

static Value test_same(Work *work, const Call *call) {
    Value other = operand(work, call);
    return value_boolean(call->self.kind == other.kind && value_equals(work, call->self, other));
}

static Value leaves_remainder(Work *work, Value number, Value divisor, int remainder) {
    Value left = value_operate(work, OPERATION_MODULO, number, divisor);
    return value_boolean(value_equals(work, left, value_integer(remainder)));
}

static Value test_parity(Work *work, const Call *call) {
    return leaves_remainder(work, call->self, value_integer(2), call->variant);
}

static Value test_divisible(Work *work, const Call *call) {
    return leaves_remainder(work, call->self, operand(work, call), 0);
}

static Value test_case(Work *work, const Call *call) {
    String method = string_of(call->variant == CASE_LOWER ? "islower" : "isupper");
    Call on_string = {.self = value_string(value_print(work, call->self))};
    return builtin_run(work, builtin_find(STRING_METHODS, method), &on_string);
}

static const Builtin TESTS[] = {
    {"defined", test_kind, ~KIND(UNDEFINED)},
    {"undefined", test_kind, KIND(UNDEFINED)},
    {"none", test_kind, KIND(NONE)},
    {"string", test_kind, KIND(STRING)},
    {"mapping", test_kind, KIND(DICT)},
    {"boolean", test_kind, KIND(BOOLEAN)},
    {"integer", test_kind, KIND(INTEGER)},
    {"float", test_kind, KIND(FLOAT)},
    {"number", test_kind, KINDS_NUMBER},
    {"sequence", test_kind, KINDS_SEQUENCE},
    {"iterable", test_kind, KINDS_ITERABLE},
    {"callable", test_kind, KINDS_CALLABLE},
    {"true", test_truth, true},
    {"false", test_truth, false},
    {"even", test_parity, 0},
    {"odd", test_parity, 1},
    {"divisibleby", test_divisible, 0},
    {"lower", test_case, CASE_LOWER},
    {"upper", test_case, CASE_UPPER},
    {"sameas", test_same, 0},
    {"in", test_operation, OPERATION_IN},
    {"==", test_operation, OPERATION_EQUAL},
    {"eq", test_operation, OPERATION_EQUAL},
    {"equalto", test_operation, OPERATION_EQUAL},
    {"!=", test_operation, OPERATION_UNEQUAL},
    {"ne", test_operation, OPERATION_UNEQUAL},
    {"<", test_operation, OPERATION_LESS},
    {"lt", test_operation, OPERATION_LESS},
    {"lessthan", test_operation, OPERATION_LESS},
    {"<=", test_operation, OPERATION_AT_MOST},
    {"le", test_operation, OPERATION_AT_MOST},
    {">", test_operation, OPERATION_GREATER},
    {"gt", test_operation, OPERATION_GREATER},
    {"greaterthan", test_operation, OPERATION_GREATER},
    {">=", test_operation, OPERATION_AT_LEAST},
    {"ge", test_operation, OPERATION_AT_LEAST},
    {0},
};

Value test_apply(Work *work, String name, const Call *call) {
    const Builtin *test = builtin_find(TESTS, name);
    if (test == NULL) {
        work_fail(work, ERROR_UNSUPPORTED, "there is no test named '%.*s'", STRING_SHOWN(name));
        return UNDEFINED;
    }
    return builtin_run(work, test, call);
}
