#include "src/measure/accuracy.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "src/base/statistics.h"

namespace quantplan {
namespace {

constexpr double kOneDecibel = 1.2589;
constexpr int64_t kRowsToCountBy = 64;

void ScoreClasses(const Classes& classes, const Tensors& reference, const Tensors& actual,
                  const Tensors& fine, std::span<const int64_t> labels, Score& score) {
  const Ints rows = classes.CountedRows(reference);
  score.rows = std::ssize(rows);
  if (classes.of_decoder) score.weight = static_cast<double>(rows.size());
  const double share = 1 / static_cast<double>(rows.size());
  for (const int64_t row : rows) {
    std::vector<double> want = classes.Row(reference, row);
    const std::vector<double> got = classes.Row(fine, row);
    const std::vector<double> written = classes.Row(actual, row);
    const auto best = std::ranges::max_element(want) - want.begin();
    const auto chosen = std::ranges::max_element(written) - written.begin();
    score.kl += share * Divergence(want, got);
    score.disagreement += chosen != best ? share : 0;
    if (row < std::ssize(labels)) {
      score.right += chosen == labels[row] ? share : 0;
      score.float_right += best == labels[row] ? share : 0;
    }
    if (row != rows[0]) continue;
    const double top = std::exchange(want[best], -std::numeric_limits<double>::infinity());
    const auto second = std::ranges::max_element(want) - want.begin();
    score.margin = top - want[second];
    score.margin_change = std::abs(got[best] - got[second] - score.margin);
  }
}

void ScoreParts(const Outputs& outputs, const Tensors& reference, const Tensors& actual,
                Score& score) {
  for (const OutputPart& part : outputs.parts) {
    Tensors own_decisions;
    if (part.after_decision) own_decisions[part.output] = actual.at(BeforeRounding(part.output));
    const Tensors& exact = part.after_decision ? own_decisions : reference;
    score.noise.push_back(part.Noise(exact, actual));
    score.signal.push_back(part.Signal(exact));
  }
  for (const Names& tensors : {outputs.Watched(), outputs.decided}) {
    for (const std::string& tensor : tensors) {
      if (reference.at(tensor).size() != actual.at(tensor).size())
        score.other_lengths.insert(tensor);
    }
  }
}

void AddCounts(std::span<const Score> scores, const Outputs& outputs, Accuracy& accuracy) {
  for (const Decision& decision : outputs.decisions) accuracy.decisions.push_back({decision});
  for (const Score& score : scores) {
    for (const std::string& tensor : score.other_lengths) ++accuracy.other_lengths[tensor];
    for (size_t i = 0; i < score.decisions.size(); ++i) {
      accuracy.decisions[i].tally.kept += score.decisions[i].kept;
      accuracy.decisions[i].tally.made += score.decisions[i].made;
    }
  }
}

using Term = std::function<double(const Score&)>;

double One(const Score& /*score*/) { return 1; }

// With the weights as its denominator, this gives a weighted mean.
Term Weighted(double Score::* loss) {
  return [loss](const Score& score) { return score.weight * score.*loss; };
}

// sum(top) / sum(bottom), and its standard error by the delta method.
std::pair<double, double> RatioOfSums(std::span<const Score> scores, const Term& top,
                                      const Term& bottom = One) {
  double tops = 0, bottoms = 1e-30, squares = 0;
  for (const Score& s : scores) {
    tops += top(s);
    bottoms += bottom(s);
  }
  const double ratio = tops / bottoms;
  for (const Score& s : scores) squares += std::pow(top(s) - ratio * bottom(s), 2);
  const auto count = static_cast<double>(scores.size());
  return {ratio, count > 1 ? std::sqrt(squares * count / (count - 1)) / bottoms : std::abs(ratio)};
}

class Estimator {
 public:
  Estimator(std::span<const Score> scores, const Scorer& scorer, const Inference& inference)
      : all_(scores),
        scores_(scores.subspan(inference.steering_runs)),
        scorer_(scorer),
        inference_(inference),
        runs_(inference.forecast_runs > 0 ? inference.forecast_runs
                                          : static_cast<int>(scores_.size())),
        reach_(StandardErrors(inference.risk, std::max(runs_, 2)) *
               std::sqrt(static_cast<double>(scores_.size()) / runs_)) {}

  // For a loss that is never negative. `uncertainty` is a relative error besides that of the sums.
  [[nodiscard]] Estimate Loss(const Term& top, const Term& bottom = One,
                              double uncertainty = 0) const {
    const auto [mean, error] = RatioOfSums(scores_, top, bottom);
    const double value = RatioOfSums(all_, top, bottom).first;
    return {value,
            std::max(value, mean * Margin(std::hypot(error / (mean + 1e-300), uncertainty)))};
  }

  [[nodiscard]] Estimate Kl() const {
    const Term kl = Weighted(&Score::kl);
    if (!inference_.like_calibration) return Loss(kl, &Score::weight);
    // Most of KL comes from the few samples that the model doubts. If these hold too few, the
    // steady KL still shows the noise, so it guards that side and KL itself needs no allowance for
    // skew. KL itself guards against noise that is greater where the model doubts.
    const Estimate steady =
        Loss(Weighted(&Score::steady_kl), &Score::weight, scorer_.doubt_uncertainty());
    const auto [mean, error] = RatioOfSums(scores_, kl, &Score::weight);
    const double value = RatioOfSums(all_, kl, &Score::weight).first;
    // The steady value is also the better forecast of what other samples will show.
    const double expected =
        inference_.forecast_runs > 0 && scorer_.temperature() == 1 ? steady.value : mean;
    return {value, std::max({value, steady.bound,
                             expected * (1 + std::log(Margin(error / (mean + 1e-300))))})};
  }

  // Seeing no change of class in a few samples proves little, so the bound also covers the rate
  // that the margins lead one to expect. A decoder's runs have tokens enough to count changes by,
  // and a label map's have pixels.
  [[nodiscard]] Estimate Disagreement() const {
    const Estimate counted = Loss(Weighted(&Score::disagreement), &Score::weight);
    if (scorer_.outputs().of_decoder() || scores_[0].rows >= kRowsToCountBy) return counted;
    const double expected =
        std::min(1.0, ExpectedDisagreement() * Margin(1 / std::sqrt(MarginsRead())));
    return {counted.value,
            inference_.forecast_runs > 0 ? expected : std::max(counted.bound, expected)};
  }

  // The share of all the float model's decisions that are lost. Seeing none lost among n proves
  // only a rate below -log(risk) / n.
  [[nodiscard]] Estimate LostDecisions() const {
    const auto sum = [](int64_t Tally::* count) -> Term {
      return [count](const Score& s) {
        double total = 0;
        for (const Tally& tally : s.decisions) total += static_cast<double>(tally.*count);
        return total;
      };
    };
    const Term made = sum(&Tally::made), kept = sum(&Tally::kept);
    Estimate lost = Loss([&](const Score& s) { return made(s) - kept(s); }, made);
    const double count = RatioOfSums(scores_, made).first * runs_;
    const double unseen = inference_.evidence.is_estimate() ? 0 : -std::log(inference_.risk);
    lost.bound = count > 0 ? std::clamp(unseen / count, std::min(lost.bound, 1.0), 1.0) : 1;
    return lost;
  }

  // Each change of class can add or take away a right answer, so the variance of the drop is about
  // the rate of disagreement. A forecast has no labels, and goes by that rate alone.
  [[nodiscard]] Estimate Drop() const {
    const double rate = ExpectedDisagreement();
    const double least_error = std::sqrt(rate / static_cast<double>(scores_.size()));
    if (!inference_.labelled) return {0, kDropPerDisagreement * rate + reach_ * least_error};
    const Term lost = [](const Score& s) { return s.float_right - s.right; };
    const auto [mean, error] = RatioOfSums(scores_, lost);
    const double value = RatioOfSums(all_, lost).first;
    const double most_margin =
        inference_.evidence.is_estimate() ? (kOneDecibel - 1) * std::abs(mean) : 1;
    return {value,
            std::max(value, mean + std::min(reach_ * std::max(error, least_error), most_margin))};
  }

 private:
  // The factor from a mean to its bound. Losses are skewed, so that samples with a low mean also
  // show too little spread. A bound on the logarithm allows for that, where mean + t * error fails.
  [[nodiscard]] double Margin(double relative_error) const {
    return std::min(std::exp(reach_ * relative_error),
                    inference_.evidence.is_estimate() ? kOneDecibel : INFINITY);
  }

  // The lowest fifth of the margins is taken to be near zero.
  [[nodiscard]] int MarginsRead() const { return static_cast<int>(scores_.size()) / 5 + 1; }

  // How often the noise would exceed a margin. Near zero, margins are about uniform.
  [[nodiscard]] double ExpectedDisagreement() const {
    std::vector<double> margins(scores_.size());
    std::ranges::transform(scores_, margins.begin(), &Score::margin);
    std::ranges::sort(margins);
    const double softening = inference_.like_calibration ? scorer_.temperature() : 1;
    const double density = MarginsRead() / static_cast<double>(margins.size() + 1) /
                           std::max(margins[MarginsRead() - 1] / softening, 1e-6);
    return std::min(1.0, density * RatioOfSums(scores_, &Score::margin_change).first / 2);
  }

  std::span<const Score> all_;
  std::span<const Score> scores_;  // Those that bounds are drawn from.
  const Scorer& scorer_;
  const Inference& inference_;
  int runs_;      // That the bound is for.
  double reach_;  // How many of these scores' standard errors the bound lies above their mean.
};

}  // namespace

std::string NameOf(Evidence::Source source) {
  return std::array{"eval", "held-out calibration", "calibration", "synthetic"}[source];
}

Tensors Following(const Executor* follower, Tensors reference, const Tensors& actual,
                  const Tensors& feed) {
  if (!follower) return reference;
  Tensors inputs = feed;
  inputs.insert(actual.begin(), actual.end());
  for (const auto& [name, values] : follower->Run(inputs)) reference[name] = values;
  return reference;
}

std::vector<Score> ScoreSamples(const ComparedModels& models, const Scorer& scorer,
                                const Samples& samples, const Ints& labels,
                                const Workers& workers) {
  const Outputs& outputs = scorer.outputs();
  std::vector<Score> scores(samples.size());
  workers.For("Verifying", samples.size(), [&](int run) {
    const Tensors feed = samples[run];
    Tensors want = models.reference.Run(feed);
    // With its inputs, a decoder's padding is left out.
    if (outputs.of_decoder()) want.insert(feed.begin(), feed.end());
    const Tensors got = models.quantized.Run(feed);
    for (const Decision& decision : outputs.decisions)
      scores[run].decisions.push_back(CountKept(decision, want, got));
    want = Following(models.follower, std::move(want), got, feed);
    ScoreParts(outputs, want, got, scores[run]);
    if (!outputs.classes) return;
    std::span<const int64_t> own = labels;
    if (!own.empty()) own = own.subspan(samples.Position(run) * samples.batch(), samples.batch());
    const Tensors fine = models.unrounded ? models.unrounded->Run(feed) : got;
    ScoreClasses(*outputs.classes, want, got, fine, own, scores[run]);
    scores[run].steady_kl = scorer.SteadyKl(want, fine);
  });
  return scores;
}

Accuracy InferAccuracy(std::span<const Score> scores, const Scorer& scorer,
                       const Inference& inference) {
  const Estimator estimator(scores, scorer, inference);
  Accuracy accuracy{.evidence = inference.evidence,
                    .top1 = RatioOfSums(scores, &Score::right).first,
                    .float_top1 = RatioOfSums(scores, &Score::float_right).first};
  AddCounts(scores, scorer.outputs(), accuracy);
  for (size_t i = 0; const OutputPart& part : scorer.outputs().parts) {
    // Runs of another length cannot be compared, and are only counted. If they are most of the
    // runs, the rest would flatter the plan, so they stay in as pure noise.
    const auto is_resized = [&](const Score& s) { return s.other_lengths.contains(part.output); };
    const bool are_most = 2 * std::ranges::count_if(scores, is_resized) > std::ssize(scores);
    if (are_most && !part.after_decision) accuracy.mostly_other_lengths.insert(part.output);
    const bool leaves_out = !are_most && !part.after_decision;
    const auto term = [&](std::vector<double> Score::* amounts) -> Term {
      return [&, amounts](const Score& s) {
        return leaves_out && is_resized(s) ? 0 : (s.*amounts)[i];
      };
    };
    accuracy.noise.emplace_back(part.name,
                                estimator.Loss(term(&Score::noise), term(&Score::signal)));
    ++i;
  }
  if (!scorer.outputs().classes) {
    if (!accuracy.decisions.empty()) accuracy.disagreement = estimator.LostDecisions();
    return accuracy;
  }
  accuracy.kl = estimator.Kl();
  accuracy.disagreement = estimator.Disagreement();
  if (inference.labelled || inference.forecast_runs > 0) accuracy.drop = estimator.Drop();
  return accuracy;
}

}  // namespace quantplan
