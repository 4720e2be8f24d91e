#pragma once

#include <vector>

#include "src/measure/analyzed_model.h"
#include "src/plan/plan.h"

namespace quantplan {

// The float model and the quantized one, run side by side over some samples, a few steps at a time.
// Only the tensors that later steps read are held.
class Streams {
 public:
  Streams(const AnalyzedModel& analyzed, const Plan& plan, const std::vector<Samples>& samples,
          const Workers& workers);

  // Runs all the steps before `step` that have not run yet. `constants` replaces the quantized
  // model's weights and biases.
  void AdvanceTo(int step, const Tensors& constants);

  [[nodiscard]] const Tensors& exact(int run) const { return exact_[run]; }
  [[nodiscard]] const Tensors& quantized(int run) const { return quantized_[run]; }

 private:
  void RunSteps(int end, const Tensors& constants);
  void Snap(Tensors& tensors) const;
  [[nodiscard]] Tensors Snapped(Tensors tensors) const;

  const AnalyzedModel& analyzed_;
  const Workers& workers_;
  std::map<std::string, Quantizer> quantizers_;  // Of the tensors that are rounded.
  std::map<std::string, int> last_reader_;
  std::vector<Tensors> exact_;
  std::vector<Tensors> quantized_;
  int next_step_ = 0;
};

}  // namespace quantplan
