#include "server/refusal.h"

#include <stddef.h>

Refusal refusal_from_error(const Error *error) {
    switch (error->kind) {
    case ERROR_INVALID:
        return (Refusal){STATUS_BAD_REQUEST, NULL, *error};
    case ERROR_UNSUPPORTED:
        return (Refusal){STATUS_BAD_REQUEST, "unsupported_parameter", *error};
    case ERROR_TOO_LONG:
        return (Refusal){STATUS_BAD_REQUEST, "context_length_exceeded", *error};
    case ERROR_NOT_FOUND:
        return (Refusal){STATUS_NOT_FOUND, "not_found", *error};
    case ERROR_BUSY:
        return (Refusal){STATUS_UNAVAILABLE, "unavailable", *error};
    default:
        return (Refusal){STATUS_SERVER_ERROR, NULL, *error};
    }
}
