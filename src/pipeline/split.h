// Which samples a plan is made from, and which it is judged on. They are told apart by content, so
// a sample that is repeated counts once and lands on one side.
#pragma once

#include "src/measure/accuracy.h"
#include "src/measure/analyzed_model.h"

namespace quantplan {

struct SampleSplit {
  Calibration calibration;  // The same whatever the limits are, and so is the profile.
  std::string calibration_hash;
  Samples held_out;  // What accuracy is measured on.
  Evidence evidence;
  // So many of the first held-out runs steer the search, and the rest certify its result. If there
  // are none to spare, the check samples steer it.
  int steering_runs = 0;
  bool like_calibration = false;  // Whether most of the held-out samples came from --calib.
  Names warnings;
};

// Holds out `eval` or, without it, a quarter of `calib`.
SampleSplit SplitSamples(const Samples& calib, const std::optional<Samples>& eval,
                         bool has_accuracy_limit, const Setting& setting);

}  // namespace quantplan
