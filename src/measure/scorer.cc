#include "src/measure/scorer.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace quantplan {
namespace {

using Rows = std::vector<std::vector<double>>;

// The rows of logits that are kept for the statistics are limited, to bound their memory.
constexpr size_t kRowsPerRun = 16;
constexpr size_t kMostLogits = 1 << 18;
// That would be a handful of a vocabulary's rows. This many tell their mean doubt to about 10%.
constexpr size_t kLeastDecoderRows = 48;
// A network is this sure only of what it was trained on. Its probabilities then hide the error that
// new samples would show, so they are softened to the second figure.
constexpr double kTooSure = 0.98;
constexpr double kUsuallySure = 0.95;

double Sureness(const Rows& rows, double temperature) {
  double sum = 0;
  for (const auto& row : rows) sum += std::ranges::max(Softmax(row, temperature));
  return sum / static_cast<double>(rows.size());
}

double Temperature(const Rows& rows) {
  if (Sureness(rows, 1) < kTooSure) return 1;
  double temperature = 1;
  while (temperature < 1e4 && Sureness(rows, temperature) > kUsuallySure) temperature *= 1.05;
  return temperature;
}

// The mean trace of diag(p) - p p', the Hessian of KL: how much the model is in doubt.
double Doubt(const Rows& rows, double temperature) {
  double sum = 1e-14;
  for (const auto& row : rows) {
    for (const double p : Softmax(row, temperature))
      sum += p * (1 - p) / static_cast<double>(rows.size());
  }
  return sum;
}

// What white noise of variance 1 on the logits does to each measure, to first order.
Conversion Convert(const Rows& rows, const Classes& classes, double temperature, Metric metric) {
  const double kl = Doubt(rows, temperature) / 2;
  double noise = 0, signal = 1e-300;
  std::vector<double> margins;
  for (std::vector<double> row : rows) {
    const auto power_sum = [](const std::vector<double>& values, int n) {
      return std::transform_reduce(values.begin(), values.end(), 0.0, std::plus{},
                                   [=](double value) { return std::pow(value, n); });
    };
    const std::vector<double> p = Softmax(row, temperature);
    std::vector<double> real = row;
    std::erase(real, Classes::kMasked);
    const double squares = power_sum(p, 2);
    // The Jacobian of a Softmax is diag(p) - p p'.
    noise += classes.after_softmax()
                 ? (squares - 2 * power_sum(p, 3) + squares * squares) / (temperature * temperature)
                 : static_cast<double>(real.size());
    signal += classes.after_softmax() ? squares : power_sum(real, 2);
    std::ranges::partial_sort(row, row.begin() + 2, std::greater{});
    margins.push_back(row[0] - row[1]);
  }
  // A row changes class if the noise exceeds its margin. Near zero, margins are about uniform.
  std::ranges::sort(margins);
  const double density = 0.2 / std::max(margins[margins.size() / 5], 1e-6);
  noise = std::max(noise / signal, 1e-12);
  const double error = metric == Metric::kKl ? kl : noise;
  return {true, kl / error, noise / error, density * std::numbers::inv_sqrtpi / std::sqrt(error)};
}

}  // namespace

void OutputStatistics::Add(const Outputs& outputs, const Tensors& values) {
  ++runs;
  signal.resize(outputs.parts.size());
  for (size_t i = 0; i < signal.size(); ++i) signal[i] += outputs.parts[i].Signal(values);
  if (!outputs.classes) return;
  const bool has_too_few = outputs.of_decoder() && rows.size() < kLeastDecoderRows;
  if (rows.size() * outputs.classes->count > kMostLogits && !has_too_few) return;
  const Ints all = outputs.classes->CountedRows(values);
  for (size_t i = 0; i < all.size(); i += 1 + all.size() / kRowsPerRun)
    rows.push_back(outputs.classes->Row(values, all[i]));
}

Scorer::Scorer(Outputs outputs, Metric metric, const OutputStatistics& statistics)
    : outputs_(std::move(outputs)), metric_(metric) {
  for (const double signal : statistics.signal) {
    inverse_signal_.push_back(signal > 0 ? statistics.runs / signal : 0);
  }
  // A first guess, which the search corrects: decisions change as often as the noise's amplitude.
  if (!outputs_.decisions.empty()) conversion_.disagreement_per_root_error = 1;
  if (statistics.rows.empty()) return;
  temperature_ = Temperature(statistics.rows);
  mean_doubt_ = Doubt(statistics.rows, temperature_);
  double squares = 0;
  for (const auto& row : statistics.rows)
    squares += std::pow(Doubt({row}, temperature_) / mean_doubt_ - 1, 2);
  if (!outputs_.of_decoder())
    doubt_uncertainty_ = std::sqrt(squares) / static_cast<double>(statistics.rows.size());
  conversion_ = Convert(statistics.rows, *outputs_.classes, temperature_, metric_);
}

// KL is about half the variance of the logits' change under p. It is near zero on all but the few
// samples that the model doubts, yet the others show the noise just as well. So each run counts as
// if it were of average doubt, which keeps the mean and takes most of the variance out.
double Scorer::RowWeight(const Tensors& reference, const Ints& rows) const {
  // A decoder's runs each average over many tokens already.
  if (outputs_.of_decoder()) return 0.5 / static_cast<double>(rows.size());
  double doubt = 0;
  for (const int64_t row : rows)
    doubt += Doubt({outputs_.classes->Row(reference, row)}, temperature_);
  return 0.5 * mean_doubt_ / doubt;
}

double Scorer::Error(const Tensors& reference, const Tensors& actual) const {
  double error = metric_ == Metric::kKl ? SteadyKl(reference, actual) : 0;
  double after_decisions = 0;
  for (size_t i = 0; i < outputs_.parts.size(); ++i) {
    const OutputPart& part = outputs_.parts[i];
    if (ByDivergence(part)) continue;
    (part.after_decision ? after_decisions : error) +=
        part.Noise(reference, actual) * inverse_signal_[i];
  }
  // What follows a decision can be compared only if nothing before it has changed.
  return error > 0 ? error : after_decisions;
}

double Scorer::SteadyKl(const Tensors& reference, const Tensors& actual) const {
  const Classes& classes = *outputs_.classes;
  const Ints rows = classes.CountedRows(reference);
  const int64_t rows_given = actual.at(classes.output).size() / classes.count;
  const double weight = RowWeight(reference, rows);
  double error = 0;
  for (const int64_t row : rows) {
    if (row >= rows_given) break;
    const std::vector<double> want = classes.Row(reference, row);
    const std::vector<double> got = classes.Row(actual, row);
    const std::vector<double> p = Softmax(want, temperature_);
    double mean = 0;
    for (size_t c = 0; c < p.size(); ++c) mean += p[c] * (got[c] - want[c]);
    for (size_t c = 0; c < p.size(); ++c)
      error += weight * p[c] * std::pow(got[c] - want[c] - mean, 2);
  }
  return error;
}

Names Scorer::Seeds() const {
  std::set<std::string> seeds;
  for (const OutputPart& part : outputs_.parts) {
    seeds.insert(ByDivergence(part) ? outputs_.classes->logits : part.output);
  }
  return {seeds.begin(), seeds.end()};
}

Tensors Scorer::Cotangents(const Tensors& reference, std::mt19937& random) const {
  const auto sign = [&] { return random() % 2 ? 1.0 : -1.0; };
  Tensors cotangents;
  for (const std::string& seed : Seeds())
    cotangents[seed] = Tensor(Type::kFloat, reference.at(seed).shape());
  for (size_t i = 0; i < outputs_.parts.size(); ++i) {
    const OutputPart& part = outputs_.parts[i];
    if (ByDivergence(part)) continue;
    const std::vector<bool> members = part.Members(reference);
    const std::span<float> v = cotangents.at(part.output).floats();
    const std::span<const float> values = reference.at(part.output).floats();
    for (int64_t k = 0; k < std::ssize(v); ++k) {
      if (members[k] && !part.unmasked.Masks(values[k]))
        v[k] = static_cast<float>(sign() * std::sqrt(inverse_signal_[i]));
    }
  }
  if (metric_ != Metric::kKl) return cotangents;

  // With e = +-sqrt(p), v = e - p sum(e) has covariance diag(p) - p p'.
  const Classes& classes = *outputs_.classes;
  const Ints rows = classes.CountedRows(reference);
  const std::span<float> v = cotangents.at(classes.logits).floats();
  const double weight = std::sqrt(RowWeight(reference, rows));
  const int64_t step = classes.StrideIn(reference.at(classes.output));
  for (const int64_t row : rows) {
    const std::vector<double> p = Softmax(classes.Row(reference, row), temperature_);
    std::vector<double> e(p.size());
    std::ranges::transform(p, e.begin(), [&](double share) { return sign() * std::sqrt(share); });
    const double sum = std::reduce(e.begin(), e.end());
    float* first = &v[classes.Start(row, step)];
    for (int64_t c = 0; c < classes.count; ++c)
      first[c * step] += static_cast<float>(weight * (e[c] - p[c] * sum));
  }
  return cotangents;
}

}  // namespace quantplan
