#include "src/measure/accuracy.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace quantplan {
namespace {

constexpr double kDeviations = 1.2816;  // The 90th percentile of the normal distribution.
constexpr double kOneDecibel = 1.2589;

// One run's results. Those of classes are means over its rows.
struct Score {
  std::vector<double> noise, signal;
  double kl = 0, steady_kl = 0, disagreement = 0, right = 0, float_right = 0;
  // In the first row: the float model's lead of its best class over the second, and its change.
  double margin = 0, margin_change = 0;
  double seconds = 0, float_seconds = 0;
};

Tensors TimedRun(const Session& session, const Tensors& feed, double& seconds) {
  const auto start = std::chrono::steady_clock::now();
  Tensors outputs = session.Run(feed);
  seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return outputs;
}

double Median(const std::vector<Score>& scores, double Score::* member) {
  std::vector<double> values;
  values.reserve(scores.size());
  for (const Score& score : scores) values.push_back(score.*member);
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

void ScoreClasses(const Classes& classes, const Tensors& reference, const Tensors& actual,
                  const Tensors& fine, std::span<const int64_t> labels, Score& score) {
  const auto want = classes.Rows(reference);
  auto got = classes.Rows(fine), written = classes.Rows(actual);
  for (auto* rows : {&got, &written}) rows->resize(want.size(), std::vector<double>(classes.count));
  const double share = 1 / static_cast<double>(want.size());
  for (size_t row = 0; row < want.size(); ++row) {
    const auto best = std::ranges::max_element(want[row]) - want[row].begin();
    const auto chosen = std::ranges::max_element(written[row]) - written[row].begin();
    score.kl += share * Divergence(want[row], got[row]);
    score.disagreement += chosen != best ? share : 0;
    if (row < labels.size()) {
      score.right += chosen == labels[row] ? share : 0;
      score.float_right += best == labels[row] ? share : 0;
    }
    if (row > 0) continue;
    std::vector<double> others = want[0];
    others[best] = -std::numeric_limits<double>::infinity();
    const auto second = std::ranges::max_element(others) - others.begin();
    score.margin = want[0][best] - want[0][second];
    score.margin_change = std::abs(got[0][best] - got[0][second] - score.margin);
  }
}

class Estimator {
 public:
  Estimator(const std::vector<Score>& scores, int samples)
      : scores_(scores), few_(samples < kFewSamples) {}

  // Of sum(top) / sum(bottom), by the delta method. `uncertainty` is a relative error besides.
  template <typename Top, typename Bottom>
  [[nodiscard]] Estimate Ratio(Top top, Bottom bottom, double uncertainty = 0) const {
    double tops = 0, bottoms = 1e-30, squares = 0;
    for (const Score& s : scores_) tops += std::invoke(top, s), bottoms += bottom(s);
    const double ratio = tops / bottoms;
    for (const Score& s : scores_) squares += std::pow(std::invoke(top, s) - ratio * bottom(s), 2);
    const double margin =
        scores_.size() > 1
            ? kDeviations * std::hypot(std::sqrt(squares) / bottoms, uncertainty * ratio)
            : std::abs(ratio);
    return {ratio, ratio + (few_ ? std::min(margin, (kOneDecibel - 1) * std::abs(ratio)) : margin)};
  }

  template <typename Value>
  [[nodiscard]] Estimate Mean(Value value, double uncertainty = 0) const {
    return Ratio(value, [](const Score&) { return 1.0; }, uncertainty);
  }

  // Seeing no change of class in a few samples proves little. How often the noise would exceed a
  // margin can be told from all of them: margins near zero are about uniform.
  [[nodiscard]] double ExpectedDisagreement() const {
    std::vector<double> margins;
    margins.reserve(scores_.size());
    for (const Score& score : scores_) margins.push_back(score.margin);
    std::ranges::sort(margins);
    const size_t rank = margins.size() / 5;
    const double density = static_cast<double>(rank + 1) / static_cast<double>(margins.size() + 1) /
                           std::max(margins[rank], 1e-6);
    const double allowance = 1 + kDeviations / std::sqrt(rank + 1);
    return std::min(
        1.0, density * Mean(&Score::margin_change).value / 2 * (few_ ? kOneDecibel : allowance));
  }

 private:
  const std::vector<Score>& scores_;
  bool few_;
};

}  // namespace

Accuracy MeasureAccuracy(const Session& reference, const Session& quantized, const Scorer& scorer,
                         const Samples& samples, const std::vector<int64_t>& labels, bool held_out,
                         const Workers& workers, const std::optional<Session>& unrounded) {
  const Outputs& outputs = scorer.outputs();
  std::vector<Score> scores(samples.size());
  workers.For("Verifying", samples.size(), [&](int run) {
    const Tensors feed = samples[run];
    const Tensors want = TimedRun(reference, feed, scores[run].float_seconds);
    const Tensors got = TimedRun(quantized, feed, scores[run].seconds);
    for (const OutputPart& part : outputs.parts) {
      scores[run].noise.push_back(part.Noise(want, got));
      scores[run].signal.push_back(part.Signal(want));
    }
    if (!outputs.classes) return;
    std::span<const int64_t> own = labels;
    if (!own.empty()) own = own.subspan(samples.Position(run) * samples.batch(), samples.batch());
    const Tensors fine = unrounded ? unrounded->Run(feed) : got;
    ScoreClasses(*outputs.classes, want, got, fine, own, scores[run]);
    if (held_out) scores[run].steady_kl = scorer.SteadyKl(want, fine);
  });

  Accuracy accuracy{.samples = samples.size() * samples.batch(),
                    .seconds = Median(scores, &Score::seconds),
                    .float_seconds = Median(scores, &Score::float_seconds)};
  const Estimator estimator(scores, accuracy.samples);
  for (size_t i = 0; i < outputs.parts.size(); ++i) {
    accuracy.noise.emplace_back(outputs.parts[i].name,
                                estimator.Ratio([=](const Score& s) { return s.noise[i]; },
                                                [=](const Score& s) { return s.signal[i]; }));
  }
  if (!outputs.classes) return accuracy;
  accuracy.kl = estimator.Mean(&Score::kl);
  accuracy.kl->bound = std::max(
      accuracy.kl->bound, estimator.Mean(&Score::steady_kl, scorer.doubt_uncertainty()).bound);
  accuracy.disagreement = estimator.Mean(&Score::disagreement);
  accuracy.disagreement->bound =
      std::max(accuracy.disagreement->bound, estimator.ExpectedDisagreement());
  if (labels.empty()) return accuracy;
  accuracy.drop = estimator.Mean([](const Score& s) { return s.float_right - s.right; });
  accuracy.top1 = estimator.Mean(&Score::right).value;
  accuracy.float_top1 = estimator.Mean(&Score::float_right).value;
  return accuracy;
}

}  // namespace quantplan
