#include "backend/cpu/forms.h"

#include "base/numbers.h"

size_t forms_size(int row_count, int columns) {
    // Floats take 4 bytes a value, and each of the three quantized forms at most 1.25.
    return ((size_t)row_count + MAX_TILE_ROWS) * round_up_size((size_t)columns, LONG_SPAN) * 8;
}

static bool same_form(Packing first, Packing second) {
    return first.span == second.span && packing_is_float(first) == packing_is_float(second);
}

// Kernels work on whole tiles. Their spare rows are never used, but stale bytes could be slow denormals.
static void clear_spare_rows(const Form *form, int row_count) {
    const Operand *operand = &form->operand;
    size_t used = (size_t)(row_count % operand->tile_rows) * record_size(form->packing);
    uint8_t *spare = operand_row(operand, form->packing, row_count);
    for (size_t span = 0; used > 0 && span < operand->tile_stride; span += operand->span_stride) {
        memset(spare + span, 0, operand->span_stride - used);
    }
}

const Operand *forms_add(Forms *forms, const Matrix *matrix) {
    const Kernels *kernels = forms->kernels;
    Packing packing = kernels->quantize != NULL ? ((const Panels *)matrix)->packing : FLOAT_PACKING;
    for (const Form *form = forms->items; form < forms->items + forms->count; form++) {
        if (same_form(form->packing, packing)) {
            return &form->operand;
        }
    }
    Operand operand = {.records = forms->room, .tile_rows = kernels->tile_rows(packing, forms->row_count)};
    operand.span_stride = (size_t)operand.tile_rows * record_size(packing);
    operand.tile_stride = operand.span_stride * (size_t)divide_up(matrix->columns, packing.span);
    forms->room +=
        round_up_size(operand.tile_stride * (size_t)divide_up(forms->row_count, operand.tile_rows), 64);

    Form *form = &forms->items[forms->count++];
    *form = (Form){packing, operand};
    clear_spare_rows(form, forms->row_count);
    return &form->operand;
}

static void write_float_records(const float *values, int count, uint8_t *records, size_t stride) {
    int first = 0;
    for (; first + CHUNK_SIZE <= count; first += CHUNK_SIZE, records += stride) {
        memcpy(records, values + first, CHUNK_SIZE * sizeof *values);
    }
    if (first < count) {
        memset(records, 0, CHUNK_SIZE * sizeof *values);
        memcpy(records, values + first, (size_t)(count - first) * sizeof *values);
    }
}

void forms_write(const Forms *forms, int row, const float *values, int width) {
    for (const Form *form = forms->items; form < forms->items + forms->count; form++) {
        uint8_t *records = operand_row(&form->operand, form->packing, row);
        if (packing_is_float(form->packing)) {
            write_float_records(values, width, records, form->operand.span_stride);
        } else {
            forms->kernels->quantize(values, form->packing.span, width / form->packing.span, records,
                                     form->operand.span_stride);
        }
    }
}
