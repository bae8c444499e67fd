// Takes stock of a scheduler, on its own thread.
#pragma once

#include "engine/scheduler.h"

// Adds what a request has done so far.
void survey_add(EngineTotals *totals, const Ending *ending);

// Fills all but `idle_seconds`.
void survey_scheduler(const Scheduler *scheduler, EngineStatus *status);

RequestStatus survey_waiting(const Sequence *sequence);
