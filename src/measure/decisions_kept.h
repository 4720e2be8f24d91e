// How many of the float model's decisions a quantized one makes too.
#pragma once

#include <memory>

#include "src/measure/analyzed_model.h"
#include "src/measure/outputs.h"

namespace quantplan {

struct Tally {
  int64_t kept = 0;
  int64_t made = 0;  // By the float model.

  // NaN if none was made.
  [[nodiscard]] double share() const {
    return static_cast<double>(kept) / static_cast<double>(made);
  }
};

// A box is kept if the other model has one of its class that overlaps it by at least a half.
Tally CountKept(const Decision& decision, const Tensors& reference, const Tensors& actual);

// The name under which WithDecisions gives an output as it would be without its rounding.
inline std::string BeforeRounding(const std::string& output) { return output + "/unrounded"; }

// Adds to what a model gives all that `outputs` reads. The model must give its inner tensors, and
// the rest is computed from those in float.
std::unique_ptr<Executor> WithDecisions(std::unique_ptr<Executor> model,
                                        const AnalyzedModel& analyzed, const Outputs& outputs);

}  // namespace quantplan
