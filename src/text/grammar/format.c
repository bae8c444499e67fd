// The formats that can be enforced. Where validators disagree about a form, it is left out.
#include <string.h>

#include "base/numbers.h"
#include "text/grammar/pattern.h"

#define HEX "[0-9a-fA-F]"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DAY_OF_ANY_YEAR "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE                                                                                                 \
    "(([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])-" DAY_OF_ANY_YEAR "|(\\d\\d" FOURTH "|" FOURTH          \
    "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define HOURS "T(\\d+H(\\d+M(\\d+S)?)?|\\d+M(\\d+S)?|\\d+S)"
#define DURATION "P((\\d+Y(\\d+M(\\d+D)?)?|\\d+M(\\d+D)?|\\d+D)(" HOURS ")?|" HOURS "|\\d+W)"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
#define GROUPS(count) "(" GROUP ":){" #count "}"
#define UP_TO(count) "((" GROUP ":){0," #count "}" GROUP ")?::"
#define LAST_TWO "(" GROUP ":" GROUP "|" IPV4 ")"
#define IPV6                                                                                                 \
    "((" GROUPS(6) "|::" GROUPS(5) "|" UP_TO(0) GROUPS(4) "|" UP_TO(1) GROUPS(3) "|" UP_TO(2)                \
        GROUPS(2) "|" UP_TO(3) GROUPS(1) "|" UP_TO(4) ")" LAST_TWO "|" UP_TO(5) GROUP "|" UP_TO(6) ")"
#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"
#define URI_CHARACTER(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define AUTHORITY "//(" URI_CHARACTER(":") "*@)?(\\[" IPV6 "\\]|" URI_CHARACTER("") "*)(:\\d*)?"
#define PATH "(/" URI_CHARACTER(":@/") "*)?"
#define SCHEME "[a-zA-Z][a-zA-Z0-9+.-]*:"
#define QUERY "(\\?" URI_CHARACTER(":@/?") "*)?(#" URI_CHARACTER(":@/?") "*)?"
#define URI SCHEME "(" AUTHORITY PATH "|/?(" URI_CHARACTER(":@") "+" PATH ")?)" QUERY
#define RELATIVE                                                                                             \
    "(" AUTHORITY PATH "|/(" URI_CHARACTER(":@") "+" PATH ")?|(" URI_CHARACTER("@") "+" PATH ")?)" QUERY

bool format_compile(Grammar *grammar, const char *name, Term *term, Error *error) {
    static const char *const FORMATS[][2] = {
        {"date", "^" DATE "$"},
        {"time", "^" TIME "$"},
        {"date-time", "^" DATE "T" TIME "$"},
        {"duration", "^" DURATION "$"},
        {"email", "^" ATOM "(\\." ATOM ")*@" LABEL "(\\." LABEL ")+$"},
        {"hostname", "^(?=.{1,253}$)" LABEL "(\\." LABEL ")*$"},
        {"ipv4", "^" IPV4 "$"},
        {"ipv6", "^" IPV6 "$"},
        {"uri", "^" URI "$"},
        {"url", "^" URI "$"},
        {"uri-reference", "^(" URI "|" RELATIVE ")$"},
        {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
        {"json-pointer", "^(/([^~/]|~[01])*)*$"},
        // These say how to show a string, and allow any.
        {"password", NULL},
        {"binary", NULL},
        {"path", NULL},
    };
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++) {
        const char *pattern = FORMATS[i][1];
        if (strcmp(name, FORMATS[i][0]) == 0) {
            *term = TERM_ANYTHING;
            return pattern == NULL || pattern_compile(grammar, pattern, strlen(pattern), term, error);
        }
    }
    return error_set(error, ERROR_UNSUPPORTED, "'%.60s' is not a known format", name);
}
