#include "text/jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "text/jinja/builtins.h"

enum {
    ESCAPE_SIZE = 24,
    STEPS_PER_FLOAT = 200, // finding the shortest digits takes up to 17 tries
};

typedef struct Printer {
    Work *work;
    const JsonStyle *json; // NULL for repr
    String output;
    int level;
} Printer;

static void print_value(Printer *printer, Value value);

static void put(Printer *printer, const char *text) {
    string_append_text(printer->work, &printer->output, text, false);
}

static void put_string(Printer *printer, String string) {
    string_append(printer->work, &printer->output, string);
}

// The fewest digits that read back as the same number.
static void print_finite(Printer *printer, double real) {
    char text[48];
    int decimals = -1;
    do {
        (void)snprintf(text, sizeof text, "%.*e", ++decimals, real);
    } while (decimals < 16 && strtod(text, NULL) != real);
    int exponent = (int)strtol(text + strcspn(text, "e") + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16) {
        (void)snprintf(text, sizeof text, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
    }
    work_spend(printer->work, STEPS_PER_FLOAT);
    put(printer, text);
}

static void print_number(Printer *printer, Value number) {
    char text[24];
    if (number.kind == VALUE_INTEGER) {
        (void)snprintf(text, sizeof text, "%" PRId64, number.integer);
        put(printer, text);
    } else if (number.exact != 0) {
        (void)snprintf(text, sizeof text, "%" PRIu64, number.exact);
        put(printer, text);
    } else if (isnan(number.real)) {
        put(printer, printer->json != NULL ? "NaN" : "nan");
    } else if (isinf(number.real)) {
        put(printer, number.real < 0 ? "-" : "");
        put(printer, printer->json != NULL ? "Infinity" : "inf");
    } else {
        print_finite(printer, number.real);
    }
}

static bool is_printable(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

// Returns false if the character stands for itself.
static bool escape_character(const JsonStyle *json, int32_t code, char quote, char escape[ESCAPE_SIZE]) {
    const char *named = json != NULL ? "\\\n\r\t\b\f" : "\\\n\r\t";
    const char *found = code > 0 && code < 0x7f ? strchr(named, code) : NULL;
    unsigned point = (unsigned)code;
    if (code == quote || found != NULL) {
        (void)snprintf(escape, ESCAPE_SIZE, "\\%c", found != NULL ? "\\nrtbf"[found - named] : quote);
    } else if (json == NULL ? is_printable(code) : code >= 0x20 && (code < 0x7f || !json->ascii)) {
        return false;
    } else if (json == NULL && code <= 0xff) {
        (void)snprintf(escape, ESCAPE_SIZE, "\\x%02x", point);
    } else if (code <= 0xffff) {
        (void)snprintf(escape, ESCAPE_SIZE, "\\u%04x", point);
    } else if (json == NULL) {
        (void)snprintf(escape, ESCAPE_SIZE, "\\U%08x", point);
    } else {
        point -= 0x10000;
        (void)snprintf(escape, ESCAPE_SIZE, "\\u%04x\\u%04x", 0xd800 + (point >> 10),
                       0xdc00 + (point & 0x3ff));
    }
    return true;
}

static bool holds_byte(String string, char byte) {
    return memchr(string_bytes(string), byte, string.length) != NULL;
}

static void print_quoted(Printer *printer, String string) {
    bool single = printer->json == NULL && (!holds_byte(string, '\'') || holds_byte(string, '"'));
    const char *quote = single ? "'" : "\"";
    size_t copied = 0;
    work_spend(printer->work, string.length / 2);
    put(printer, quote);
    for (size_t at = 0; at < string.length && !printer->work->failed;) {
        Character character = string_character(string, at);
        char escape[ESCAPE_SIZE];
        if (escape_character(printer->json, character.code, quote[0], escape)) {
            put_string(printer, string_slice(string, copied, at));
            string_append_text(printer->work, &printer->output, escape, string_is_foreign(string, at));
            copied = at + character.size;
        }
        at += character.size;
    }
    put_string(printer, string_slice(string, copied, string.length));
    put(printer, quote);
}

static void break_line(Printer *printer) {
    if (printer->json != NULL && printer->json->indented) {
        put(printer, "\n");
        string_append_repeated(printer->work, &printer->output, printer->json->indent, printer->level);
    }
}

static void print_pair(Printer *printer, Value key, Value value) {
    if (printer->json != NULL && (value_is_number(key) || key.kind == VALUE_NONE)) {
        key = value_string(value_print_json(printer->work, key, printer->json));
    } else if (printer->json != NULL && key.kind != VALUE_STRING) {
        value_refuse(printer->work, key, "a key that JSON can hold");
    }
    print_value(printer, key);
    put_string(printer, printer->json != NULL ? printer->json->key_separator : string_of(": "));
    print_value(printer, value);
}

// Between "{" and "}", the items are pairs.
static void print_items(Printer *printer, const char *open, List items, const char *close) {
    put(printer, open);
    printer->level++;
    for (size_t i = 0; i < items.count && !printer->work->failed; i++) {
        if (i > 0) {
            put_string(printer, printer->json != NULL ? printer->json->item_separator : string_of(", "));
        }
        break_line(printer);
        if (open[0] == '{') {
            print_pair(printer, items.items[i].list.items[0], items.items[i].list.items[1]);
        } else {
            print_value(printer, items.items[i]);
        }
    }
    printer->level--;
    if (items.count > 0) {
        break_line(printer);
    }
    put(printer, close);
}

static void print_dict(Printer *printer, Dict dict) {
    List pairs = dict_pairs(printer->work, dict);
    if (printer->json != NULL && printer->json->sorted) {
        pairs = list_sorted(printer->work, pairs, pairs, false);
    }
    print_items(printer, "{", pairs, "}");
}

static void print_python_only(Printer *printer, Value value) {
    if (printer->json != NULL) {
        value_refuse(printer->work, value, "something that JSON can hold");
    } else if (value.kind == VALUE_UNDEFINED) {
        put(printer, "Undefined");
    } else if (value.kind == VALUE_NAMESPACE) {
        put(printer, "<Namespace ");
        print_dict(printer, *value.attributes);
        put(printer, ">");
    } else {
        // Python would add an address, which no prompt can be meant to hold.
        put(printer, value.kind == VALUE_GENERATOR ? "<generator object>" : "<object>");
    }
}

static void print_value(Printer *printer, Value value) {
    static const char *const WORDS[][2] = {{"False", "false"}, {"True", "true"}, {"None", "null"}};
    if (!work_enter(printer->work)) {
        return;
    }
    if (value.kind == VALUE_NONE || value.kind == VALUE_BOOLEAN) {
        put(printer, WORDS[value.kind == VALUE_NONE ? 2 : value.integer][printer->json != NULL]);
    } else if (value_is_number(value)) {
        print_number(printer, value);
    } else if (value.kind == VALUE_STRING) {
        print_quoted(printer, value.string);
    } else if (value.kind == VALUE_TUPLE && printer->json == NULL) {
        print_items(printer, "(", value.list, value.list.count == 1 ? ",)" : ")");
    } else if (value_is_array(value)) {
        print_items(printer, "[", value.list, "]");
    } else if (value.kind == VALUE_DICT) {
        print_dict(printer, value.dict);
    } else {
        print_python_only(printer, value);
    }
    work_leave(printer->work);
}

String value_print_json(Work *work, Value value, const JsonStyle *style) {
    Printer printer = {.work = work, .json = style};
    print_value(&printer, value);
    return printer.output;
}

String value_repr(Work *work, Value value) {
    return value_print_json(work, value, NULL);
}

String value_print(Work *work, Value value) {
    if (value.kind == VALUE_UNDEFINED) {
        return (String){0};
    }
    return value.kind == VALUE_STRING ? value.string : value_repr(work, value);
}
