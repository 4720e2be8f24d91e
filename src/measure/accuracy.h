// The accuracy of a written model, as the runtime computes it with its default settings.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "src/base/workers.h"
#include "src/data/samples.h"
#include "src/measure/decisions_kept.h"
#include "src/measure/scorer.h"

namespace quantplan {

// The chance that a limit which was reported to hold does not.
inline constexpr double kPromiseRisk = 0.1;

// A loss on the samples, and the most that it may be on others like them.
struct Estimate {
  double value = 0;
  double bound = 0;
};

// Which samples an accuracy was measured on.
struct Evidence {
  // kCalibration is for when there are no others than those that the fit saw.
  enum Source { kEval, kHeldOut, kCalibration, kSynthetic };

  Source source = kEval;
  int samples = 0;            // Distinct ones.
  int samples_for_bound = 0;  // How many a bound needs.

  // If so, each "bound" is only the value and a margin of at most 1 dB.
  [[nodiscard]] bool is_estimate() const {
    return samples < samples_for_bound || source == kCalibration;
  }
};

// As "held-out calibration".
std::string NameOf(Evidence::Source source);

struct DecisionsKept {
  Decision decision;
  Tally tally;
};

struct Accuracy {
  Evidence evidence;
  std::vector<std::pair<std::string, Estimate>> noise;  // Over signal, for each part.
  std::optional<Estimate> kl;                           // For outputs that are classes.
  std::optional<Estimate> disagreement;                 // Of those, or else of the decisions.
  // With labels. Rates are from 0 to 1.
  std::optional<Estimate> drop;
  double top1 = 0;
  double float_top1 = 0;
  // Of one run on one thread, if the plan is timed.
  double seconds = 0;
  double float_seconds = 0;
  // Of a language model, whose samples are windows of text: the tokens that were scored.
  int64_t tokens = 0;
  double perplexity = 0;
  double float_perplexity = 0;
  // The values above are for float inputs to each layer. The bounds cover both kinds.
  double kl_with_8_bit_inputs = 0;
  std::vector<DecisionsKept> decisions;
  // For each tensor whose length depends on the data, the runs in which the two models' differ.
  std::map<std::string, int> other_lengths;
  std::set<std::string> mostly_other_lengths;  // Those whose noise includes such runs.
};

// One run's results. Those of classes are means over its rows.
struct Score {
  std::vector<double> noise, signal;
  double kl = 0, steady_kl = 0, disagreement = 0, right = 0, float_right = 0;
  // In the first row: the float model's lead of its best class over the second, and its change.
  double margin = 0, margin_change = 0;
  double weight = 1;  // In the means of KL and disagreement. A decoder's run counts by its tokens.
  int64_t rows = 0;
  std::vector<Tally> decisions;
  std::set<std::string> other_lengths;
};

struct ComparedModels {
  const Executor& reference;
  const Executor& quantized;
  // The model without the rounding of a final integer Softmax, or null if it has none. That
  // rounding turns small probabilities to zero, where KL and margins mean nothing.
  const Executor* unrounded = nullptr;
  // The reference with the outputs' selections as inputs, or null if they have none.
  const Executor* follower = nullptr;
};

// The reference's values for the rows that the quantized model selected.
Tensors Following(const Executor* follower, Tensors reference, const Tensors& actual,
                  const Tensors& feed);

// `labels` has one for each sample in the file, or none.
std::vector<Score> ScoreSamples(const ComparedModels& models, const Scorer& scorer,
                                const Samples& samples, const Ints& labels, const Workers& workers);

// How bounds are drawn from scores.
struct Inference {
  Evidence evidence;
  double risk = kPromiseRisk;  // That the true loss is above its bound.
  // So many of the first runs helped to choose the plan. They count in values, and not in bounds.
  int steering_runs = 0;
  // If set, these are not bounds, but forecasts of those that so many other runs will give.
  int forecast_runs = 0;
  // Whether the runs are drawn like those that the scorer knows, so that its steady KL applies.
  bool like_calibration = false;
  bool labelled = false;
};

Accuracy InferAccuracy(std::span<const Score> scores, const Scorer& scorer,
                       const Inference& inference);

}  // namespace quantplan
