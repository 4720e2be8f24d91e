#pragma once

#include <map>
#include <set>

#include "src/measure/analyzed_model.h"
#include "src/measure/held_rounding.h"
#include "src/measure/scorer.h"
#include "src/profile/profile.h"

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
  std::vector<std::map<std::string, HeldRounding>> rounded;
  std::vector<LayerHessian> hessians;  // For each weight; empty without patches, or in a decoder.
  bool cached = false;
};

// Measures what each width of each tensor costs. Of the key, it reads the metric alone.
Measurement Measure(const AnalyzedModel& analyzed, const Outputs& outputs,
                    const WantedWidths& widths, const Calibration& calibration,
                    const Setting& setting, MeasurementKey key);

// The partial sums of each tile on an analog core, and what each width of its converter costs.
std::vector<ConverterProfile> MeasureConverters(const AnalyzedModel& analyzed,
                                                const Gradients& gradients, const Samples& samples,
                                                const Setting& setting);

}  // namespace quantplan
