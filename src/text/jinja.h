// Jinja, as transformers sets it up for chat templates: trim_blocks, lstrip_blocks, loop controls, its own
// tojson, raise_exception, strftime_now and the generation tag. Nothing can be included, imported or changed
// in place.
//
// Templates come from strangers' files, so nesting, work and memory are all bounded. Variables come from
// strangers' requests, so each byte of the output says whether the template wrote it or a variable did.
#pragma once

#include <stddef.h>
#include <time.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/json.h"

// Immutable once parsed: any number of threads may render it at once. Parsing and rendering recurse, and at
// their limit of depth need up to 1 MB of stack.
typedef struct Jinja Jinja;

// A zeroed JinjaText is empty and ready.
typedef struct JinjaText {
    Buffer text;
    Buffer foreign; // one byte for each of `text`: 1 if it came out of a variable, else 0
} JinjaText;

// The caller owns the result, which does not refer to `source`. Errors name the line.
Jinja *jinja_parse(const char *source, size_t length, Error *error);
void jinja_free(Jinja *jinja);

// Appends to `output`. `variables` is an object, and is only read; `now` is the time for strftime_now.
// Errors name the line. Their kind is ERROR_INVALID, unless the template uses what this Jinja lacks.
bool jinja_render(const Jinja *jinja, const Json *variables, time_t now, JinjaText *output, Error *error);

// A JSON string that does not count as foreign, for a role or a token's text. The caller owns it.
// NULL if memory ran out.
Json *jinja_trusted_string(const char *text);

void jinja_text_free(JinjaText *text);
