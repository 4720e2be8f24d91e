#include "src/runtime/timing.h"

#include <algorithm>
#include <cmath>
#include <ctime>

namespace quantplan {
namespace {

constexpr int kLeastTurns = 3;

double ThreadSeconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

// The first run brings the model back into the processor's caches.
double TimeSecondRun(const Session& session, const Tensors& feed) {
  std::ignore = session.Run(feed);
  const double start = ThreadSeconds();
  std::ignore = session.Run(feed);
  return ThreadSeconds() - start;
}

}  // namespace

Timing TimeSideBySide(const Session& in_float, const Session& quantized, const Tensors& feed,
                      double budget) {
  Timing least{INFINITY, INFINITY};
  const double end = ThreadSeconds() + budget;
  for (int turn = 0; turn < kLeastTurns || ThreadSeconds() < end; ++turn) {
    least.float_seconds = std::min(least.float_seconds, TimeSecondRun(in_float, feed));
    least.seconds = std::min(least.seconds, TimeSecondRun(quantized, feed));
  }
  return least;
}

}  // namespace quantplan
