// Values as text, byte for byte as Python writes them.
#pragma once

#include "text/jinja/value.h"

// The arguments of json.dumps.
typedef struct JsonStyle {
    bool ascii;
    bool sorted;
    bool indented;
    String indent;
    String item_separator;
    String key_separator;
} JsonStyle;

// str(), repr() and json.dumps().
String value_print(Work *work, Value value);
String value_repr(Work *work, Value value);
String value_print_json(Work *work, Value value, const JsonStyle *style);

// `format % values`, and `format.format(...)`.
String format_with_percent(Work *work, String format, Value values);
String format_with_braces(Work *work, String format, List positional, Dict named);
