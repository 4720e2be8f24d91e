// The accuracy of a written model, as the runtime computes it with its default settings.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "src/base/workers.h"
#include "src/data/samples.h"
#include "src/measure/scorer.h"

namespace quantplan {

// Below this many samples, a margin is capped at 1 dB.
inline constexpr int kFewSamples = 64;

// A loss on the samples, and what it may be on others like them: a one-sided 90% bound.
struct Estimate {
  double value = 0;
  double bound = 0;
};

struct Accuracy {
  int samples = 0;
  std::vector<std::pair<std::string, Estimate>> noise;  // Over signal, for each part.
  // For outputs that are classes.
  std::optional<Estimate> kl;
  std::optional<Estimate> disagreement;
  // With labels. Rates are from 0 to 1.
  std::optional<Estimate> drop;
  double top1 = 0;
  double float_top1 = 0;
  // Medians for one run on one thread.
  double seconds = 0;
  double float_seconds = 0;
};

// `labels` has one for each sample in the file, or none. `held_out` is for samples that were taken
// from those that the scorer knows. They are few, so the bound on KL also covers its steady
// estimate. `unrounded` is the model without the rounding of a final integer Softmax, if it has
// one. That turns small probabilities to zero, where KL and margins mean nothing.
Accuracy MeasureAccuracy(const Session& reference, const Session& quantized, const Scorer& scorer,
                         const Samples& samples, const std::vector<int64_t>& labels, bool held_out,
                         const Workers& workers, const std::optional<Session>& unrounded = {});

}  // namespace quantplan
