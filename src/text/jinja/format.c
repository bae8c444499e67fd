// The common part of Python's two format languages. The rest is refused, never guessed at.
#include <math.h>
#include <stdio.h>

#include "text/jinja/print.h"

enum {
    MAX_FIELD_WIDTH = 100
};

// %[-0][width][.precision]conversion
typedef struct Field {
    char flag;
    int width;
    int precision; // -1 if none is given
    char conversion;
} Field;

static char byte_at(String string, size_t at) {
    if (at < string.length) {
        return string.bytes[at];
    }
    return '\0';
}

static int read_number(String format, size_t *at) {
    int number = 0;
    while (byte_at(format, *at) >= '0' && byte_at(format, *at) <= '9' && number < MAX_FIELD_WIDTH) {
        number = 10 * number + (byte_at(format, (*at)++) - '0');
    }
    return number;
}

static Field read_field(String format, size_t *at) {
    Field field = {.precision = -1};
    if (byte_at(format, *at) == '-' || byte_at(format, *at) == '0') {
        field.flag = byte_at(format, (*at)++);
    }
    field.width = read_number(format, at);
    if (byte_at(format, *at) == '.') {
        ++*at;
        field.precision = read_number(format, at);
    }
    field.conversion = byte_at(format, (*at)++);
    return field;
}

static String convert(Work *work, Field field, Value value) {
    if ((field.conversion == 's' || field.conversion == 'r') && field.precision < 0) {
        return field.conversion == 's' ? value_print(work, value) : value_repr(work, value);
    }
    if (field.conversion != 'f' && (field.conversion != 'd' || field.precision >= 0)) {
        work_fail(work, ERROR_UNSUPPORTED, "only %%s, %%r, %%d and %%f can be formatted");
    } else if (!value_is_number(value)) {
        value_refuse(work, value, "a number");
    }
    String result = {0};
    if (work->failed) {
        return result;
    }
    char text[12 * MAX_FIELD_WIDTH + 400];
    int width = field.flag == '0' ? field.width : 0;
    if (field.conversion == 'd' && value_is_whole(value)) {
        (void)snprintf(text, sizeof text, "%0*lld", width, (long long)value.integer);
    } else if (field.conversion == 'd') {
        (void)snprintf(text, sizeof text, "%0*.0f", width, trunc(value.real) + 0.0);
    } else {
        int precision = field.precision < 0 ? 6 : field.precision;
        (void)snprintf(text, sizeof text, "%0*.*f", width, precision, value_real(value));
    }
    string_append_text(work, &result, text, false);
    return result;
}

static void append_field(Work *work, String *result, Field field, Value value) {
    String text = convert(work, field, value);
    int64_t padding = field.width - (int64_t)string_count_characters(work, text);
    string_append_repeated(work, result, string_of(" "), field.flag == '-' ? 0 : padding);
    string_append(work, result, text);
    string_append_repeated(work, result, string_of(" "), field.flag == '-' ? padding : 0);
}

String format_with_percent(Work *work, String format, Value values) {
    List list = values.kind == VALUE_TUPLE ? values.list : (List){.items = &values, .count = 1};
    String result = {0};
    size_t used = 0;
    for (size_t at = 0; at < format.length && !work->failed;) {
        if (format.bytes[at] != '%' || byte_at(format, at + 1) == '%') {
            string_append(work, &result, string_slice(format, at, at + 1));
            at += format.bytes[at] == '%' ? 2 : 1;
        } else if (used == list.count) {
            work_fail(work, ERROR_INVALID, "too few values for the format");
        } else {
            at++;
            append_field(work, &result, read_field(format, &at), list.items[used++]);
        }
    }
    if (used < list.count) {
        work_fail(work, ERROR_INVALID, "too many values for the format");
    }
    return result;
}

// `name` is what stands between the braces; `*next` counts the empty ones.
static Value look_up_field(Work *work, String name, List positional, Dict named, size_t *next) {
    size_t digits = 0;
    size_t index = name.length == 0 ? (*next)++ : (size_t)read_number(name, &digits);
    if (digits == name.length && index < positional.count) {
        return positional.items[index];
    }
    const Value *found = dict_find(work, named, value_string(name));
    if (found == NULL) {
        work_fail(work, ERROR_INVALID, "cannot format '{%.*s}'", STRING_SHOWN(name));
        return UNDEFINED;
    }
    return *found;
}

String format_with_braces(Work *work, String format, List positional, Dict named) {
    String result = {0};
    size_t next = 0;
    for (size_t at = 0; at < format.length && !work->failed;) {
        char byte = format.bytes[at];
        bool is_brace = byte == '{' || byte == '}';
        if (!is_brace || byte_at(format, at + 1) == byte) {
            string_append(work, &result, string_slice(format, at, at + 1));
            at += is_brace ? 2 : 1;
            continue;
        }
        size_t end = string_find(work, format, string_of("}"), at);
        if (end == STRING_NOWHERE || end == at) {
            work_fail(work, ERROR_INVALID, "a single '%c' in a format", byte);
            break;
        }
        Value value = look_up_field(work, string_slice(format, at + 1, end), positional, named, &next);
        string_append(work, &result, value_print(work, value));
        at = end + 1;
    }
    return result;
}
