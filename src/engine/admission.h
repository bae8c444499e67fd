// The scheduler's inner half: how a sequence comes to run, and how it leaves. False means that the device
// failed, and the scheduler's `failure` says how.
#pragma once

#include "engine/scheduler.h"

void admission_enqueue(Scheduler *scheduler, Sequence *sequence);

// Starts waiting sequences in order, each as far on as the cache allows, while there is room.
bool admission_admit(Scheduler *scheduler);

// Gives one sequence that is reading from the disk a slice of time.
bool admission_restore(Scheduler *scheduler);

// Puts what a running sequence has computed in the cache: its full pages, and a snapshot if asked.
bool admission_publish(Scheduler *scheduler, Sequence *sequence, bool with_snapshot);

// Takes a running sequence's slot and pages from it. It is then in no queue.
void admission_release(Scheduler *scheduler, Sequence *sequence);

// Tells the listener, and adds the sequence to the totals.
void admission_tell_end(Scheduler *scheduler, Sequence *sequence);

// Does that for a waiting sequence, and moves it to the ended.
void admission_end_waiting(Scheduler *scheduler, Sequence *sequence);
