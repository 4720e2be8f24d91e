#pragma once

#include <map>
#include <set>

#include "src/measure/analyzed_model.h"
#include "src/measure/scorer.h"
#include "src/profile/profile.h"
#include "src/quantize/round_weights.h"

namespace quantplan {

class Gradients;

// What to measure: the formats of each weight, and the widths of each grid.
struct WantedWidths {
  std::vector<std::set<NumberFormat>> weights;
  std::vector<std::set<int>> grids;
};

struct Measurement {
  Profile profile;
  OutputStatistics outputs;
  Scorer scorer;
  // For each weight, by the name of a format: the rounding whose error the profile holds.
  std::vector<std::map<std::string, RoundedWeights>> rounded;
  std::vector<LayerHessian> hessians;  // For each weight; empty without patches.
  bool cached = false;
  // What each check sample adds to the error of a tensor's best trial. It is not cached.
  std::map<TensorId, std::vector<double>> error_shares;
};

// Measures what each width of each tensor costs. Of the key, it reads the metric alone.
Measurement Measure(const AnalyzedModel& analyzed, const Outputs& outputs,
                    const WantedWidths& widths, const Calibration& calibration,
                    const Setting& setting, MeasurementKey key);

// The partial sums of each tile on an analog core, and what each width of its converter costs.
std::vector<ConverterProfile> MeasureConverters(const AnalyzedModel& analyzed,
                                                const Gradients& gradients, const Samples& samples,
                                                const Setting& setting);

// Rewrites that leave the float model's outputs as they are. Each is made wherever it lowers the
// error on the check samples at the given widths, and returns in how many places that was.
struct RewriteTrial {
  const Outputs& outputs;
  Metric metric;
  int weight_bits;
  int activation_bits;
  const Calibration& calibration;
  const Setting& setting;
};
// Equalises the channels between pairs of convolutions.
int TryEqualizing(AnalyzedModel& analyzed, const RewriteTrial& trial);
// Moves the outliers of dense layers' inputs into their weights.
int TrySmoothing(AnalyzedModel& analyzed, const RewriteTrial& trial);

}  // namespace quantplan
