#pragma once

#include <map>
#include <set>

#include "src/measure/scorer.h"
#include "src/measure/subject.h"
#include "src/profile/profile.h"
#include "src/quantize/round_weights.h"

namespace quantplan {

// The widths to measure, for each weight and each grid.
struct WantedWidths {
  std::vector<std::set<int>> weights;
  std::vector<std::set<int>> grids;
};

struct Measurement {
  Profile profile;
  Scorer scorer;
  // For each weight and width, the rounding whose error the profile holds.
  std::vector<std::map<int, RoundedWeights>> rounded;
  std::vector<Stakes> stakes;  // For each weight; empty without patches.
};

// Measures what each width of each tensor costs. The hashes are left to the caller.
Measurement Measure(const Subject& subject, const Outputs& outputs, Metric metric,
                    const WantedWidths& widths, const Calibration& calibration,
                    const Setting& setting);

// Equalises the channels between each pair of layers where that lowers the error on the check
// samples, at the given widths. Returns the number of pairs that it changed.
int TryEqualizing(Subject& subject, const Outputs& outputs, Metric metric, int weight_bits,
                  int activation_bits, const Calibration& calibration, const Setting& setting);

}  // namespace quantplan
