#pragma once

#include "src/runtime/session.h"

namespace quantplan {

struct Timing {
  double float_seconds = 0;
  double seconds = 0;
};

// The least processor time that each model takes for the feed, in runs that fill `budget` seconds.
// They take turns, so that a busy machine slows both alike.
Timing TimeSideBySide(const Session& in_float, const Session& quantized, const Tensors& feed,
                      double budget);

}  // namespace quantplan
