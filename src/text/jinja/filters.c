// The filters of single values. Those of sequences are in sequence_filters.c.
#include "text/jinja/builtins.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text/jinja/print.h"

enum {
    MAX_NUMBER_TEXT = 400
};

static Value filter_default(Work *work, const Call *call) {
    (void)work;
    bool missing =
        call->self.kind == VALUE_UNDEFINED || (call_flag(call, 1, "boolean") && !value_is_true(call->self));
    return missing ? call_argument(call, 0, "default_value", value_text("")) : call->self;
}

static Value filter_string(Work *work, const Call *call) {
    return call->self.kind == VALUE_STRING ? call->self : value_string(value_print(work, call->self));
}

static Value filter_safe(Work *work, const Call *call) {
    return (Value){.kind = VALUE_STRING, .is_markup = true, .string = value_print(work, call->self)};
}

static Value filter_escape(Work *work, const Call *call) {
    Value markup = filter_safe(work, call);
    markup.string = call->self.is_markup ? markup.string : string_escape_html(work, markup.string);
    return markup;
}

static Value filter_case(Work *work, const Call *call) {
    return value_string(string_change_case(work, value_print(work, call->self), (LetterCase)call->variant));
}

static Value filter_trim(Work *work, const Call *call) {
    Call on_string = *call;
    on_string.self = filter_string(work, call);
    return builtin_run(work, builtin_find(STRING_METHODS, string_of("strip")), &on_string);
}

static Value filter_replace(Work *work, const Call *call) {
    String old = value_print(work, call_argument(call, 0, "old", UNDEFINED));
    String fresh = value_print(work, call_argument(call, 1, "new", UNDEFINED));
    Value count = call_argument(call, 2, "count", NONE);
    int64_t limit = count.kind == VALUE_NONE ? -1 : value_as_integer(work, count);
    return value_string(string_replace(work, value_print(work, call->self), old, fresh, limit));
}

static Value filter_format(Work *work, const Call *call) {
    Value values = value_list(VALUE_TUPLE, call->positional);
    return value_string(format_with_percent(work, value_print(work, call->self), values));
}

// An indent is a string, or a number of spaces.
static String indent_of(Work *work, Value width) {
    if (width.kind == VALUE_STRING) {
        return width.string;
    }
    String spaces = {0};
    string_append_repeated(work, &spaces, string_of(" "), value_as_integer(work, width));
    return spaces;
}

static Value filter_indent(Work *work, const Call *call) {
    String indent = indent_of(work, call_argument(call, 0, "width", value_integer(4)));
    String text = value_as_string(work, call->self);
    string_append(work, &text, string_of("\n"));
    List lines = string_lines(work, text, false);
    String result = {0};
    for (size_t i = 0; i < lines.count; i++) {
        String line = lines.items[i].string;
        string_append(work, &result, string_of(i > 0 ? "\n" : ""));
        if (i == 0 ? call_flag(call, 1, "first") : line.length > 0 || call_flag(call, 2, "blank")) {
            string_append(work, &result, indent);
        }
        string_append(work, &result, line);
    }
    return value_string(result);
}

// transformers' own: it keeps the order of keys, and escapes neither HTML nor other scripts.
static Value filter_tojson(Work *work, const Call *call) {
    Value indent = call_argument(call, 1, "indent", NONE);
    Value separators = call_argument(call, 2, "separators", NONE);
    JsonStyle style = {.ascii = call_flag(call, 0, "ensure_ascii"),
                       .sorted = call_flag(call, 3, "sort_keys"),
                       .indented = indent.kind != VALUE_NONE,
                       .item_separator = string_of(indent.kind != VALUE_NONE ? "," : ", "),
                       .key_separator = string_of(": ")};
    if (style.indented) {
        style.indent = indent_of(work, indent);
    }
    if (separators.kind != VALUE_NONE) {
        style.item_separator = value_as_string(work, value_item(work, separators, value_integer(0)));
        style.key_separator = value_as_string(work, value_item(work, separators, value_integer(1)));
    }
    return value_string(value_print_json(work, call->self, &style));
}

// Reads a string as Python's int() would, or else as its float(). None if neither can.
static Value read_number(Work *work, String string, int base) {
    char text[MAX_NUMBER_TEXT] = {0};
    string = string_strip(work, string, NULL, SIDE_BOTH);
    if (string.length == 0 || string.length >= sizeof text) {
        return NONE;
    }
    memcpy(text, string.bytes, string.length);
    char *end = NULL;
    errno = 0;
    int64_t integer = strtoll(text, &end, base);
    if (end == text + string.length && errno == 0) {
        return value_integer(integer);
    }
    double real = strtod(text, &end);
    return end == text + string.length && strpbrk(text, "xX") == NULL ? value_float(real) : NONE;
}

// The variant is the kind to make.
static Value filter_number(Work *work, const Call *call) {
    Value number = call->self;
    int64_t base = value_as_integer(work, call_argument(call, 1, "base", value_integer(10)));
    if (number.kind == VALUE_UNDEFINED) {
        return value_refuse(work, number, "a number");
    }
    if (number.kind == VALUE_STRING) {
        number = read_number(work, number.string, base >= 2 && base <= 36 ? (int)base : 10);
    }
    if (call->variant == VALUE_FLOAT) {
        return value_is_number(number) ? value_float(value_real(number))
                                       : call_argument(call, 0, "default", value_float(0));
    }
    if (!value_is_number(number) || !isfinite(value_real(number))) {
        return call_argument(call, 0, "default", value_integer(0));
    }
    if (number.kind == VALUE_FLOAT && fabs(number.real) >= 0x1p63) {
        work_fail(work, ERROR_UNSUPPORTED, "an integer grows beyond 64 bits");
        return UNDEFINED;
    }
    return value_integer(number.kind == VALUE_FLOAT ? (int64_t)number.real : number.integer);
}

static Value filter_abs(Work *work, const Call *call) {
    if (!value_is_number(call->self)) {
        return value_refuse(work, call->self, "a number");
    }
    int sign = signbit(value_real(call->self)) ? -1 : 1;
    return value_operate(work, OPERATION_MULTIPLY, call->self, value_integer(sign));
}

static Value filter_round(Work *work, const Call *call) {
    int64_t precision = value_as_integer(work, call_argument(call, 0, "precision", value_integer(0)));
    String method = value_as_string(work, call_argument(call, 1, "method", value_text("common")));
    if (!value_is_number(call->self)) {
        return value_refuse(work, call->self, "a number");
    }
    if (precision < 0 || precision > 20) {
        work_fail(work, ERROR_UNSUPPORTED, "can round only to between 0 and 20 decimals");
        return UNDEFINED;
    }
    if (!string_is(method, "common")) {
        double scale = pow(10, (double)precision);
        double scaled = value_real(call->self) * scale;
        return value_float(((string_is(method, "ceil") ? ceil(scaled) : floor(scaled)) + 0.0) / scale);
    }
    if (value_is_whole(call->self)) {
        return value_integer(call->self.integer);
    }
    // Printing rounds the exact value, as Python does; scaling first would round twice.
    char text[MAX_NUMBER_TEXT];
    (void)snprintf(text, sizeof text, "%.*f", (int)precision, call->self.real);
    return value_float(strtod(text, NULL));
}

static const Builtin FILTERS[] = {
    {"trim", filter_trim, 0},
    {"tojson", filter_tojson, 0},
    {"default", filter_default, 0},
    {"d", filter_default, 0},
    {"string", filter_string, 0},
    {"safe", filter_safe, 0},
    {"escape", filter_escape, 0},
    {"e", filter_escape, 0},
    {"lower", filter_case, CASE_LOWER},
    {"upper", filter_case, CASE_UPPER},
    {"capitalize", filter_case, CASE_CAPITALIZED},
    {"title", filter_case, CASE_JINJA_TITLE},
    {"replace", filter_replace, 0},
    {"format", filter_format, 0},
    {"indent", filter_indent, 0},
    {"int", filter_number, VALUE_INTEGER},
    {"float", filter_number, VALUE_FLOAT},
    {"abs", filter_abs, 0},
    {"round", filter_round, 0},
    {0},
};

Value filter_apply(Work *work, String name, const Call *call) {
    const Builtin *filter = builtin_find(FILTERS, name);
    filter = filter != NULL ? filter : builtin_find(SEQUENCE_FILTERS, name);
    if (filter == NULL) {
        work_fail(work, ERROR_UNSUPPORTED, "there is no filter named '%.*s'", STRING_SHOWN(name));
        return UNDEFINED;
    }
    return builtin_run(work, filter, call);
}
