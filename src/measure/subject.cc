#include "src/measure/subject.h"

#include "src/base/errors.h"
#include "src/quantize/patches.h"

namespace quantplan {

const Layer* Subject::LinearLayer(const Weight& weight) const {
  const Layer& layer = structure.layers[weight.layers[0]];
  return weight.layers.size() == 1 && HasPatches(NodeOf(layer)) ? &layer : nullptr;
}

int64_t Subject::BytesPerRun() const {
  int64_t bytes = 1;
  for (const Activation& activation : structure.activations)
    bytes += 4 * ElementCount(activation.shape);
  return bytes;
}

const Effort& FindEffort(const std::string& name) {
  static const Effort kNormal{.name = "normal",
                              .most_fit_runs = 512,
                              .most_check_runs = 40,
                              .least_patches = 8192,
                              .patches_per_input = 16,
                              .scale_trials = 6,
                              .range_trials = 8,
                              .probes = 2,
                              .refit = true};
  static const Effort kFast{.name = "fast",
                            .most_fit_runs = 80,
                            .most_check_runs = 24,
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
