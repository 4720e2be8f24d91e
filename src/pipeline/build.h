#pragma once

#include <map>

#include "src/export/export.h"
#include "src/pipeline/prepare.h"

namespace quantplan {

// Turns plans for one measured model into models that run. Each choice of widths is built once.
class CandidateBuilder {
 public:
  // `reference` is the float model as the user gave it. All four must outlive this.
  CandidateBuilder(const PlanningInputs& inputs, const Measurement& measurement,
                   const Session& reference, const Setting& setting)
      : inputs_(inputs), measurement_(measurement), reference_(reference), setting_(setting) {}

  // The built model's error on the calibration samples, in the profile's metric.
  double Error(const Plan& plan);

  // Gives the plan its final scales, and its accuracy on the samples that no fit has seen.
  void Verify(Plan& plan);

  // The model and its weights, by file name. Adds to the plan how the runtime computes that model,
  // and what the checker makes of it.
  std::map<std::string, std::string> Finish(Plan& plan);

 private:
  struct Built {
    Plan plan;
    std::vector<RoundedWeights> rounded;
  };

  Built& Build(const Plan& plan);
  [[nodiscard]] Parameters ParametersOf(const Built& built) const;
  [[nodiscard]] Session Load(const Built& built) const;
  // Without the rounding of a final integer Softmax, if there is one.
  [[nodiscard]] std::optional<Session> LoadUnrounded(const Built& built) const;

  const PlanningInputs& inputs_;
  const Measurement& measurement_;
  const Session& reference_;
  const Setting& setting_;
  std::map<std::vector<int>, Built> built_;
  std::vector<Tensors> check_outputs_;  // The reference's.
  int refits_dropped_ = 0;
};

}  // namespace quantplan
