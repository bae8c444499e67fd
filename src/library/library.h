// What the files behind include/dunlin.h share.
#pragma once

#include <dunlin.h>
#include <stdio.h>

#include "server/order.h"

_Static_assert((int)DUNLIN_ERROR_INVALID == (int)ERROR_INVALID &&
                   (int)DUNLIN_ERROR_SYSTEM == (int)ERROR_SYSTEM,
               "the public kinds of error are the library's own");

// A DunlinModel is a ServedModel under its public name.
static inline ServedModel *served_model_of(DunlinModel *model) {
    return (ServedModel *)model;
}

static inline void publish_error(const Error *error, DunlinError *public) {
    public->kind = (DunlinErrorKind)error->kind;
    (void)snprintf(public->message, sizeof public->message, "%s", error->message);
}
