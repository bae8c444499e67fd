// A conversation at the terminal, with line editing and history.
#pragma once

#include "server/order.h"

// Talks until the user leaves. The messages already in `order` outlast /clear.
bool chat_run(const ServedModel *model, Order *order, Error *error);
