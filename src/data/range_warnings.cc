// A model does not declare the range that it was trained on, so each check reads one trace of it.
// The thresholds are wide: they catch pixels of 0 to 255 given for 0 to 1 and the reverse, and
// leave data that is merely unusual alone.
#include "src/data/range_warnings.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "src/data/fit.h"
#include "src/data/image_input.h"
#include "src/runtime/session.h"

namespace quantplan {
namespace {

// Wrong preprocessing shows in every sample, so a few are enough.
constexpr int kRunsLookedAt = 8;
// Normalised pixels stay below the first, and the pixels of almost any image reach the second.
constexpr double kLargestNormalised = 4;
constexpr double kLeastBytePixels = 32;

struct InputMoments {
  double count = 0;
  double sum = 0;
  double squares = 0;
  double low = INFINITY;
  double high = -INFINITY;

  void Add(std::span<const float> values) {
    for (const double value : values) {
      count += 1;
      sum += value;
      squares += value * value;
      low = std::min(low, value);
      high = std::max(high, value);
    }
  }
  [[nodiscard]] double peak() const { return std::max(-low, high); }
  [[nodiscard]] double variance() const {
    return std::max(0.0, squares / count - sum * sum / (count * count));
  }
};

// Data may be sorted by class, so the runs are spread over it.
void ForFewRuns(const Samples& samples, const std::function<void(const Tensors&)>& use) {
  const int count = std::min(samples.size(), kRunsLookedAt);
  for (int i = 0; i < count; ++i) use(samples[i * (samples.size() / count)]);
}

void ForFewValuesOf(const std::string& tensor, const Model& model, const Samples& samples,
                    const std::function<void(const Tensor&)>& use) {
  const Session session(Extract(model, {}, {tensor}), Session::Rewrites::kNone);
  ForFewRuns(samples, [&](const Tensors& feed) {
    const Tensor value = session.Run(feed).at(tensor);
    if (IsFloating(value.type())) use(value.Cast(Type::kFloat));
  });
}

bool IsAnyOf(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::any_of(ops, [&](std::string_view op) { return node.Is(op); });
}

// The first node after a tensor that is none of `passed`. Null if the path forks or ends first.
const Node* FirstBeyond(const Model& model, const std::string& tensor,
                        std::initializer_list<std::string_view> passed) {
  const Node* node = model.SoleConsumer(tensor);
  while (node && IsAnyOf(*node, passed)) node = model.SoleConsumer(node->outputs.at(0));
  return node;
}

bool ScalesBytePixels(const Model& model, const Port& input) {
  const Node* node = FirstBeyond(model, input.name, {"Cast", "Identity", "Reshape", "Transpose"});
  if (!node || !IsAnyOf(*node, {"Add", "Div", "Mul", "Sub"})) return false;
  const Tensor* constant = model.Constant(node->Input(1));
  if (!constant || !IsFloating(constant->type()) || constant->size() == 0) return false;
  const double value = constant->Cast(Type::kDouble).As<double>()[0];
  const double level = node->Is("Mul") ? 1 / value : node->Is("Add") ? -value : value;
  return level >= kLeastBytePixels && level <= 256.5;
}

// The spread that reaches the first batch norm over that which it recorded, in the median channel.
std::optional<double> SpreadOverTrained(const Model& model, const Port& input,
                                        const Samples& samples) {
  const Node* norm = FirstBeyond(model, input.name,
                                 {"Add", "Cast", "Conv", "Div", "Flatten", "Gemm", "Identity",
                                  "MatMul", "Mul", "Pad", "Reshape", "Sub", "Transpose"});
  const Tensor* recorded =
      norm && norm->Is("BatchNormalization") ? model.Constant(norm->Input(4)) : nullptr;
  if (!recorded) return {};
  const Tensor variances = recorded->Cast(Type::kFloat);
  std::vector<InputMoments> channels(variances.size());
  ForFewValuesOf(norm->Input(0), model, samples, [&](const Tensor& value) {
    if (value.rank() < 2 || value.shape()[1] != variances.size()) return;
    const int64_t plane = ElementCount(std::span(value.shape()).subspan(2));
    for (int64_t at = 0; at < value.size(); at += plane) {
      channels[at / plane % channels.size()].Add(value.floats().subspan(at, plane));
    }
  });
  std::vector<double> ratios;
  for (size_t c = 0; c < channels.size(); ++c) {
    const double ratio = std::sqrt(channels[c].variance() / variances.floats()[c]);
    if (channels[c].count >= kRunsLookedAt && std::isfinite(ratio)) ratios.push_back(ratio);
  }
  if (ratios.empty()) return {};
  std::ranges::sort(ratios);
  return ratios[ratios.size() / 2];
}

// A classifier's logits grow with its input, and trained ones differ by tens at most.
std::string FaultOfLogits(const Model& model, const Samples& samples, double peak) {
  std::string logits = model.outputs.at(0).name;
  const Node* last = model.graph.Producer(logits);
  while (last && IsAnyOf(*last, {"Cast", "Identity", "Reshape"})) {
    last = model.graph.Producer(last->Input(0));
  }
  if (!last || !IsAnyOf(*last, {"Add", "Gemm", "MatMul", "Softmax"})) return "";
  if (last->Is("Softmax")) logits = last->Input(0);

  InputMoments all;
  std::vector<InputMoments> classes;
  ForFewValuesOf(logits, model, samples, [&](const Tensor& value) {
    if (value.rank() < 2 || value.shape()[0] * value.shape()[1] != value.size()) return;
    if (classes.empty()) classes.resize(value.shape()[1]);
    all.Add(value.floats());
    for (int64_t i = 0; i < value.size(); ++i) {
      classes[i % classes.size()].Add(value.floats().subspan(i, 1));
    }
  });
  if (classes.size() < 2) return "";
  // Without a Softmax the outputs might be coordinates, but those are not far below zero.
  const bool are_scores = last->Is("Softmax") || all.low < -100;
  if (peak >= kLeastBytePixels && are_scores && all.high - all.low > 300) {
    return std::format("the model's class scores then lie {:.0f} apart", all.high - all.low);
  }
  double among_samples = 0;
  for (const InputMoments& scores : classes) among_samples += scores.variance() / classes.size();
  const bool unmoved = classes[0].count >= kRunsLookedAt && among_samples < 0.01 * all.variance();
  return peak <= kLargestNormalised && unmoved ? "the model gives every sample much the same scores"
                                               : "";
}

// Exporters fold batch norm into the first convolution, whose results then still have the spread
// that the norm gave them. Pixels of 0 to 255 in place of 0 to 1 multiply it by 255.
std::string FaultOfFirstLayer(const Model& model, const Port& input, const Samples& samples) {
  constexpr double kWidestTrainedSpread = 50;
  const Node* layer = FirstBeyond(model, input.name, {"Cast", "Identity", "Pad", "Transpose"});
  if (!layer || !layer->Is("Conv")) return "";
  const Node* next = model.SoleConsumer(layer->outputs[0]);
  if (next && IsAnyOf(*next, {"InstanceNormalization", "Mul", "Div"})) return "";
  InputMoments results;
  ForFewValuesOf(layer->outputs[0], model, samples,
                 [&](const Tensor& value) { results.Add(value.floats()); });
  const double spread = std::sqrt(results.variance());
  if (results.count == 0 || spread <= kWidestTrainedSpread) return "";
  return std::format(
      "the first layer's results then have a spread of {:.0f}, where a trained "
      "model's is usually near 1",
      spread);
}

std::string FaultOf(const Model& model, const Port& input, const Samples& samples,
                    const InputMoments& values) {
  // A state may well be all zeros.
  if (values.low == values.high) return model.inputs.size() == 1 ? "it never varies" : "";
  if (values.peak() > 1e20) return "such sizes suggest bytes of another type";
  const bool image = ImageLayoutOf(input) && input.shape->size() == 4;
  if (image && values.peak() <= kLargestNormalised && ScalesBytePixels(model, input)) {
    return "the model begins by scaling pixels of 0 to 255";
  }
  if (const std::optional<double> ratio = SpreadOverTrained(model, input, samples)) {
    // Quiet sound is common, and flat images are not.
    if (*ratio < 10 && (*ratio > 0.05 || !image)) return "";
    return std::format("that is {:.2g} times the spread that the first batch norm was trained on",
                       *ratio);
  }
  if (!image || model.inputs.size() > 1) return "";
  std::string fault = FaultOfLogits(model, samples, values.peak());
  const bool are_bytes = values.low >= 0 && values.high >= kLeastBytePixels && values.high <= 255;
  if (fault.empty() && are_bytes) fault = FaultOfFirstLayer(model, input, samples);
  return fault;
}

}  // namespace

Names RangeWarnings(const Model& model, const Samples& samples) {
  std::map<std::string, InputMoments> values;
  ForFewRuns(samples, [&](const Tensors& feed) {
    for (const auto& [name, tensor] : feed) values[name].Add(tensor.Cast(Type::kFloat).floats());
  });
  Names warnings;
  for (const Port& input : model.inputs) {
    const InputMoments& seen = values[input.name];
    if (!IsFloating(input.type) || seen.count == 0) continue;
    const std::string fault = FaultOf(model, input, samples, seen);
    if (fault.empty()) continue;
    warnings.push_back(std::format(
        "in {}, the input '{}' runs from {:.3g} to {:.3g}, which looks wrong: {}. Check {}.",
        samples.origin().label, input.name, seen.low, seen.high, fault,
        samples.origin().images ? "--mean and --std" : "that it is prepared as in training"));
  }
  return warnings;
}

}  // namespace quantplan
