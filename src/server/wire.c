#include "server/wire.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/utf8.h"

static void begin_value(Buffer *out, const char *key) {
    if (out->length > 0 && strchr("{[ :", out->data[out->length - 1]) == NULL) {
        buffer_append_byte(out, ',');
    }
    if (key != NULL) {
        buffer_printf(out, "\"%s\":", key);
    }
}

void wire_open_object(Buffer *out, const char *key) {
    begin_value(out, key);
    buffer_append_byte(out, '{');
}

void wire_close_object(Buffer *out) {
    buffer_append_byte(out, '}');
}

void wire_open_array(Buffer *out, const char *key) {
    begin_value(out, key);
    buffer_append_byte(out, '[');
}

void wire_close_array(Buffer *out) {
    buffer_append_byte(out, ']');
}

// Some clients cut a stream into lines at Unicode's other line breaks too.
static bool needs_escape(int32_t code_point) {
    return code_point < 0x20 || code_point == 0x85 || code_point == 0x2028 || code_point == 0x2029;
}

void wire_bytes(Buffer *out, const char *key, const char *bytes, size_t length) {
    begin_value(out, key);
    buffer_append_byte(out, '"');
    for (size_t at = 0; at < length;) {
        int32_t code_point = 0;
        size_t size = utf8_decode(bytes + at, length - at, &code_point);
        if (size == 0) {
            utf8_append_code_point(out, 0xfffd);
            size = 1;
        } else if (code_point == '"' || code_point == '\\') {
            buffer_printf(out, "\\%c", code_point);
        } else if (code_point == '\n') {
            buffer_append_text(out, "\\n");
        } else if (needs_escape(code_point)) {
            buffer_printf(out, "\\u%04x", (unsigned)code_point);
        } else {
            buffer_append(out, bytes + at, size);
        }
        at += size;
    }
    buffer_append_byte(out, '"');
}

void wire_text(Buffer *out, const char *key, const char *text) {
    if (text == NULL) {
        wire_null(out, key);
    } else {
        wire_bytes(out, key, text, strlen(text));
    }
}

void wire_json(Buffer *out, const char *key, const char *json, size_t length) {
    begin_value(out, key);
    for (size_t at = 0; at < length;) {
        int32_t code_point = 0;
        size_t size = utf8_decode(json + at, length - at, &code_point);
        if (size == 0) {
            utf8_append_code_point(out, 0xfffd);
            size = 1;
        } else if (size > 1 && needs_escape(code_point)) {
            buffer_printf(out, "\\u%04x", (unsigned)code_point);
        } else {
            buffer_append(out, json + at, size);
        }
        at += size;
    }
}

void wire_null(Buffer *out, const char *key) {
    begin_value(out, key);
    buffer_append_text(out, "null");
}

void wire_flag(Buffer *out, const char *key, bool value) {
    begin_value(out, key);
    buffer_append_text(out, value ? "true" : "false");
}

void wire_integer(Buffer *out, const char *key, int64_t value) {
    begin_value(out, key);
    buffer_printf(out, "%" PRId64, value);
}

void wire_real(Buffer *out, const char *key, double value) {
    begin_value(out, key);
    buffer_printf(out, "%.3f", isfinite(value) ? value : 0);
}

void wire_float(Buffer *out, const char *key, float value) {
    begin_value(out, key);
    // Typed clients want a point even in a whole number.
    buffer_printf(out, value == truncf(value) ? "%.1f" : "%.9g", (double)value);
}

void wire_make_key(Buffer *out) {
    buffer_append_byte(out, ':');
}

void wire_open_event(Buffer *out, const char *name) {
    if (name != NULL) {
        buffer_printf(out, "event: %s\n", name);
    }
    buffer_append_text(out, "data: {");
}

void wire_close_event(Buffer *out) {
    buffer_append_text(out, "}\n\n");
}
