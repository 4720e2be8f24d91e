#pragma once

#include <vector>

#include "src/measure/analyzed_model.h"
#include "src/measure/range.h"
#include "src/measure/scorer.h"
#include "src/quantize/moments.h"

namespace quantplan {

// All that one float pass over the calibration samples tells.
struct ActivationStatistics {
  std::vector<Range> ranges;     // One a grid.
  std::vector<Moments> moments;  // One a weight, over the fit samples; empty without patches.
  OutputStatistics outputs;
};

ActivationStatistics GatherStatistics(const AnalyzedModel& analyzed, const Outputs& outputs,
                                      const Calibration& calibration, const Setting& setting);

// A session that gives the model's outputs and these tensors besides.
Session Expose(const Model& model, const Names& tensors);
// Its results, together with the feed.
Tensors RunExposed(const Executor& session, Tensors feed);

}  // namespace quantplan
