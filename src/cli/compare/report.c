// A comparison as a table and as JSON.
#include <math.h>

#include "cli/compare/contest.h"
#include "server/wire.h"

static const double LEAST_GAP = 0.05;

const char *unit_name(Unit unit) {
    static const char *const NAMES[] = {
        [UNIT_TOKENS_A_SECOND] = "tokens/s", [UNIT_MILLISECONDS] = "ms", [UNIT_PERCENT] = "%"};
    return NAMES[unit];
}

// How the first server stands against another.
typedef struct Gap {
    bool is_wide;
    bool is_ahead;
    bool is_sure; // their ranges do not overlap
    double size;  // of speeds, the larger over the smaller; of scores, the points between them
} Gap;

static Gap find_gap(const Row *row, int rival) {
    Figure first = row->figures[0];
    Figure other = row->figures[rival];
    double larger = fmax(first.value, other.value);
    double smaller = fmin(first.value, other.value);
    return (Gap){
        .is_wide = row->count > 0 && larger > smaller * (1 + LEAST_GAP),
        .is_ahead = (first.value > other.value) != (row->unit == UNIT_MILLISECONDS),
        .is_sure = row->count > 1 && (first.low > other.high || first.high < other.low),
        .size = row->unit == UNIT_PERCENT ? larger - smaller : larger / fmax(smaller, 1e-9),
    };
}

// Names stay text, in their cell.
static void write_name(Buffer *out, const char *before, const char *name) {
    buffer_append_text(out, before);
    for (; *name != '\0'; name++) {
        buffer_append_text(out, *name == '|' || *name == '<' || *name == '[' || *name == '\\' ? "\\" : "");
        buffer_append_byte(out, (char)((unsigned char)*name < ' ' ? ' ' : *name));
    }
}

static void write_row(const Contest *contest, const Row *row, Buffer *out) {
    write_name(out, "| ", row->name);
    buffer_printf(out, ", %s | %d", unit_name(row->unit), row->count);
    if (row->dropped > 0) {
        buffer_printf(out, " (%d swapped)", row->dropped);
    }
    for (const Figure *figure = row->figures; figure < row->figures + contest->rival_count; figure++) {
        buffer_append_text(out, " | ");
        if (row->count > 0) {
            buffer_printf(out, "%.1f (%.1f to %.1f)", figure->value, figure->low, figure->high);
        }
    }
    buffer_append_text(out, " |\n");
}

static void write_gaps(const Contest *contest, Buffer *out) {
    buffer_append_text(out, "\nGaps over 5%:\n");
    size_t length = out->length;
    for (const Row *row = contest->rows; row < contest->rows + contest->row_count; row++) {
        for (int rival = 1; rival < contest->rival_count; rival++) {
            Gap gap = find_gap(row, rival);
            if (gap.is_wide) {
                write_name(out, "- ", row->name);
                write_name(out, ": ", contest->rivals[0].name);
                write_name(out, gap.is_ahead ? " is ahead of " : " is BEHIND ", contest->rivals[rival].name);
                buffer_printf(out, row->unit == UNIT_PERCENT ? " by %.1f points" : " by %.2fx", gap.size);
                buffer_append_text(out, gap.is_sure ? "\n" : ", which may be chance\n");
            }
        }
    }
    buffer_append_text(out, out->length == length ? "- none\n" : "");
}

void contest_write_table(const Contest *contest, Buffer *out) {
    const Rival *end = contest->rivals + contest->rival_count;
    bool is_scored = contest->rows[0].unit == UNIT_PERCENT;
    buffer_append_text(out, is_scored ? "| score (95% interval) | questions"
                                      : "| median (lowest to highest) | rounds");
    for (const Rival *rival = contest->rivals; rival < end; rival++) {
        write_name(out, " | ", rival->name);
    }
    buffer_append_text(out, " |\n|---|---|");
    for (const Rival *rival = contest->rivals; rival < end; rival++) {
        buffer_append_text(out, "---|");
    }
    buffer_append_text(out, "\n");
    for (int index = 0; index < contest->row_count; index++) {
        write_row(contest, &contest->rows[index], out);
    }
    buffer_append_text(out, "| peak host memory, MB |");
    for (const Rival *rival = contest->rivals; rival < end; rival++) {
        buffer_printf(out, rival->peak_memory > 0 ? " | %.0f" : " | not seen",
                      (double)rival->peak_memory / 1e6);
    }
    buffer_append_text(out, " |\n");
    if (contest->rival_count > 1) {
        write_gaps(contest, out);
    }
}

static void write_json_row(const Contest *contest, const Row *row, Buffer *out) {
    wire_open_object(out, NULL);
    wire_text(out, "name", row->name);
    wire_text(out, "unit", unit_name(row->unit));
    wire_integer(out, "count", row->count);
    wire_integer(out, "swapped", row->dropped);
    wire_open_array(out, "figures");
    for (int rival = 0; rival < contest->rival_count && row->count > 0; rival++) {
        wire_open_object(out, NULL);
        wire_real(out, "value", row->figures[rival].value);
        wire_real(out, "low", row->figures[rival].low);
        wire_real(out, "high", row->figures[rival].high);
        Gap gap = find_gap(row, rival);
        wire_text(out, "first_is", !gap.is_wide ? "level" : gap.is_ahead ? "ahead" : "behind");
        wire_close_object(out);
    }
    wire_close_array(out);
    wire_close_object(out);
}

void contest_write_json(const Contest *contest, Buffer *out) {
    wire_open_object(out, NULL);
    wire_integer(out, "format", 1);
    wire_text(out, "version", DUNLIN_VERSION);
    wire_integer(out, "max_tokens", contest->max_tokens);
    wire_open_array(out, "servers");
    for (const Rival *rival = contest->rivals; rival < contest->rivals + contest->rival_count; rival++) {
        wire_open_object(out, NULL);
        wire_text(out, "name", rival->name);
        wire_text(out, "model", rival->model);
        if (rival->peak_memory > 0) {
            wire_integer(out, "peak_host_bytes", (int64_t)rival->peak_memory);
        }
        wire_close_object(out);
    }
    wire_close_array(out);
    wire_open_array(out, "rows");
    for (int index = 0; index < contest->row_count; index++) {
        write_json_row(contest, &contest->rows[index], out);
    }
    wire_close_array(out);
    wire_close_object(out);
    buffer_append_byte(out, '\n');
}
