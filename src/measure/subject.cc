#include "src/measure/subject.h"

#include <algorithm>

#include "src/base/errors.h"
#include "src/quantize/patches.h"

namespace quantplan {

const Layer* Subject::LinearLayer(const Weight& weight) const {
  const Layer& layer = structure.layers[weight.layers[0]];
  return weight.layers.size() == 1 && HasPatches(NodeOf(layer)) ? &layer : nullptr;
}

int Subject::RunsHeld() const {
  constexpr int64_t kElementsHeld = 8 << 20;
  int64_t elements = 1;
  for (const Activation& activation : structure.activations)
    elements += ElementCount(activation.shape);
  return static_cast<int>(std::clamp<int64_t>(kElementsHeld / elements / 4 * 4, 4, 32));
}

const Effort& FindEffort(const std::string& name) {
  static const Effort kNormal{.name = "normal",
                              .most_fit_runs = 512,
                              .most_check_runs = 40,
                              .most_fisher_runs = 96,
                              .least_patches = 8192,
                              .patches_per_input = 16,
                              .scale_trials = 6,
                              .range_trials = 8,
                              .probes = 2,
                              .refit = true};
  static const Effort kFast{.name = "fast",
                            .most_fit_runs = 80,
                            .most_check_runs = 24,
                            .most_fisher_runs = 0,
                            .least_patches = 2048,
                            .patches_per_input = 8,
                            .scale_trials = 2,
                            .range_trials = 4,
                            .probes = 1,
                            .refit = false};
  if (name != kNormal.name && name != kFast.name) {
    throw InputError("there is no effort '{}': choose fast or normal", name);
  }
  return name == kFast.name ? kFast : kNormal;
}

}  // namespace quantplan
