#include "cli/output.h"

#include "cli/terminal.h"

const Flag output_flags[] = {
    {"--json", NULL, "print JSON, for programs", flag_read_switch, .offset = offsetof(OutputOptions, json)},
    {0},
};

bool output_print(const Buffer *document, Error *error) {
    return buffer_check(document, error) &&
           terminal_write(stdout, buffer_text(document), document->length, error) &&
           terminal_write(stdout, "\n", 1, error);
}
