#include "engine/copies.h"

static bool copy_page(const Runtime *runtime, int page, Transfer transfer, Error *error) {
    return stores_copy_page(&runtime->model_stores, page, &transfer, error) &&
           stores_copy_page(&runtime->draft_stores, page, &transfer, error);
}

bool page_save(const Runtime *runtime, int page, uint8_t *bytes, Error *error) {
    return copy_page(runtime, page, (Transfer){.bytes = bytes, .saves = true}, error);
}

bool page_restore(const Runtime *runtime, int page, const uint8_t *bytes, Error *error) {
    return copy_page(runtime, page, (Transfer){.bytes = (uint8_t *)bytes}, error);
}

size_t state_size_at(const Runtime *runtime, int length) {
    return stores_state_size(&runtime->model_stores, length) +
           stores_state_size(&runtime->draft_stores, length);
}

static bool copy_state(const Runtime *runtime, int slot, int length, Transfer transfer, Error *error) {
    return stores_copy_state(&runtime->model_stores, slot, length, &transfer, error) &&
           stores_copy_state(&runtime->draft_stores, slot, length, &transfer, error);
}

bool state_save(const Runtime *runtime, int slot, int length, uint8_t *bytes, Error *error) {
    return copy_state(runtime, slot, length, (Transfer){.bytes = bytes, .saves = true}, error);
}

bool state_restore(const Runtime *runtime, int slot, int length, const uint8_t *bytes, Error *error) {
    return copy_state(runtime, slot, length, (Transfer){.bytes = (uint8_t *)bytes}, error);
}
