// Anthropic's Messages: POST /v1/messages.
#pragma once

#include "server/dialect.h"

// Its Dialect.read.
bool anthropic_read_request(const ServedModel *model, Json *body, Order *order, Error *error);
