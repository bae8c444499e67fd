// A comparison as bars. Each row has a scale of its own, from zero, and a line on each bar shows its range.
#include <math.h>

#include "cli/compare/contest.h"

// In pixels.
enum {
    WIDTH = 720,
    MARGIN = 16,
    NAME_WIDTH = 140,
    LONGEST_BAR = 480,
    LINE_HEIGHT = 20,
};

static void write_escaped(Buffer *out, const char *text) {
    for (; *text != '\0'; text++) {
        if (*text == '<' || *text == '>' || *text == '&') {
            buffer_printf(out, "&#%d;", *text);
        } else {
            buffer_append_byte(out, (char)((unsigned char)*text < ' ' ? ' ' : *text));
        }
    }
}

static void write_bar(const char *name, Figure figure, double scale, bool is_first, int top, Buffer *out) {
    int left = MARGIN + NAME_WIDTH;
    buffer_printf(out, "<text x='%d' y='%d'>", MARGIN, top + 13);
    write_escaped(out, name);
    buffer_printf(out, "</text>\n<rect x='%d' y='%d' width='%.1f' height='16' fill='%s'/>\n", left, top,
                  figure.value * scale, is_first ? "#c8622f" : "#b5aea4");
    buffer_printf(out, "<path d='M%.1f %dH%.1f' stroke='#26211c'/>\n", left + figure.low * scale, top + 8,
                  left + figure.high * scale);
    buffer_printf(out, "<text x='%.1f' y='%d'>%.1f</text>\n", left + figure.high * scale + 6, top + 13,
                  figure.value);
}

static void write_row(const Contest *contest, const Row *row, int top, Buffer *out) {
    buffer_printf(out, "<text x='%d' y='%d'><tspan font-weight='bold'>", MARGIN, top + 13);
    write_escaped(out, row->name);
    buffer_printf(out, "</tspan>, %s (%s is better)</text>\n", unit_name(row->unit),
                  row->unit == UNIT_MILLISECONDS ? "less" : "more");
    double highest = 1e-9;
    for (int rival = 0; rival < contest->rival_count; rival++) {
        highest = fmax(highest, row->figures[rival].high);
    }
    for (int rival = 0; rival < contest->rival_count && row->count > 0; rival++) {
        write_bar(contest->rivals[rival].name, row->figures[rival], LONGEST_BAR / highest, rival == 0,
                  top + (rival + 1) * LINE_HEIGHT, out);
    }
}

void contest_write_chart(const Contest *contest, Buffer *out) {
    int row_height = (contest->rival_count + 1) * LINE_HEIGHT + MARGIN;
    buffer_printf(out,
                  "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' "
                  "font-size='13' fill='#26211c'>\n<rect width='100%%' height='100%%' fill='#fdfcfa'/>\n",
                  WIDTH, MARGIN + contest->row_count * row_height);
    for (int index = 0; index < contest->row_count; index++) {
        write_row(contest, &contest->rows[index], MARGIN + index * row_height, out);
    }
    buffer_append_text(out, "</svg>\n");
}
