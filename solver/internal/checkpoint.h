// Lets the time limit and the stop token end the work that comes before an iteration: reading,
// presolve, and the analysis of the matrix.
//
// An iteration that is cut short has a best point to return, so it asks its Limits itself. These
// stages have nothing to return, and lie many calls deep. So their loops call Checkpoint, which
// throws to the nearest Interruptible on the same thread, and does nothing outside one.
#pragma once

#include <cstddef>
#include <functional>

#include "solver/internal/limits.h"

namespace gp::internal {

// Runs `work`. Returns the status that cut it short, if any did.
[[nodiscard]] std::optional<Status> Interruptible(const Limits& limits,
                                                  const std::function<void()>& work);

// Counts steps of work, such as terms or entries of a matrix, and looks at the limits once in a
// thousand.
void Checkpoint(std::size_t steps = 1);

// Stops now if less time than this is left, for a step that cannot be cut short once it has begun.
void RequireSeconds(double seconds);

// For a library's call that has no checkpoints. If it is cut short, it runs to its end on a thread
// of its own, so it must own all that it uses.
void RunOrAbandon(std::function<void()> call);

}  // namespace gp::internal
