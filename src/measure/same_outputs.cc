#include "src/measure/same_outputs.h"

#include <cmath>
#include <format>

namespace quantplan {
namespace {

constexpr int kRunsCompared = 3;
// 40 dB. A source in float16 is itself about 60 dB from exact.
constexpr double kMostRewriteNoise = 1e-4;
constexpr double kMostChangedLabels = 0.01;

std::optional<std::string> DescribeChange(const Tensor& source, const Tensor& rewritten) {
  if (BitsOf(source.type()) == 0) return std::nullopt;  // Strings, or no tensor.
  if (source.size() != rewritten.size()) {
    return std::format("has the shape {} in place of {}", ShapeText(rewritten.shape()),
                       ShapeText(source.shape()));
  }
  const Tensor wanted = source.Cast(Type::kDouble), given = rewritten.Cast(Type::kDouble);
  double signal = 0, noise = 0, changed = 0;
  for (int64_t i = 0; i < source.size(); ++i) {
    const double want = wanted.As<double>()[i], got = given.As<double>()[i];
    // An equal value is left out of the signal if it is large enough to be a mask.
    if (std::isnan(want) || (want == got && std::abs(want) >= 1e4)) continue;
    signal += want * want;
    noise += std::pow(want - got, 2);
    changed += want != got;
  }
  if (NameOf(source.type()).starts_with("float")) {
    if (noise <= kMostRewriteNoise * signal) return std::nullopt;
    return std::format("has an SQNR of {:.0f} dB", 10 * std::log10(signal / noise));
  }
  const double share = changed / static_cast<double>(source.size());
  if (!(share > kMostChangedLabels)) return std::nullopt;
  return std::format("has {:.0f}% other values", 100 * share);
}

}  // namespace

std::optional<std::string> FindDifference(const Executor& source, const Executor& rewritten,
                                          const Samples& samples) {
  const int runs = std::min(samples.size(), kRunsCompared);
  std::map<std::string, int> differences;
  for (int run = 0; run < runs; ++run) {
    const Tensors feed = samples[run];
    const Tensors got = rewritten.Run(feed);
    for (const auto& [name, want] : source.Run(feed)) {
      const std::optional<std::string> change = DescribeChange(want, got.at(name));
      // An output that differs between two runs of the source shows nothing.
      if (!change || DescribeChange(want, source.Run(feed).at(name))) continue;
      // On one sample, rounding may break a tie the other way.
      if (2 * ++differences[name] > runs) return std::format("'{}' {}", name, *change);
    }
  }
  return std::nullopt;
}

}  // namespace quantplan
