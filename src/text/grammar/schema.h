// From a JSON Schema to the texts that satisfy it. docs/structured-output.md lists the keywords and the
// limits.
#pragma once

#include "base/json.h"
#include "text/grammar/term.h"

#define STRING_MARK "<|\"|>"

typedef enum SchemaForm {
    SCHEMA_VALUE,      // any JSON value
    SCHEMA_OBJECT,     // a JSON object, whatever else the schema allows
    SCHEMA_PARAMETERS, // an object's members as lines: <parameter=KEY>, the value with a string bare,
                       // </parameter>
    SCHEMA_MARKED,     // an object with bare keys, no white space, and strings unescaped between STRING_MARKs
} SchemaForm;

// A NULL schema allows anything. A refusal names the keyword and the property; a schema that nothing
// satisfies is refused too.
bool schema_compile(Grammar *grammar, const Json *schema, SchemaForm form, Term *term, Error *error);

// The white space that may stand between two parts of a document. It is bounded, or a reply might never go
// on.
Term term_gap(Grammar *grammar);
