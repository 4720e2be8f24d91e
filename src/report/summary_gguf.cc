#include "src/report/summary_gguf.h"

#include <algorithm>
#include <ranges>

#include "src/base/text.h"
#include "src/quantize/block_types.h"

namespace quantplan {
namespace {

using TypeCounts = std::map<NumberFormat, int>;

struct TensorKind {
  std::string name;
  TypeCounts types;
  int pinned = 0;
  double elements = 0;
  double bytes = 0;
  double error = 0;
};

// As "blk.*.ffn_down.weight", which is also the pin that matches them all.
std::string KindOf(const std::string& tensor) {
  constexpr std::string_view kBlock = "blk.";
  const size_t after_number = tensor.find('.', kBlock.size());
  if (!tensor.starts_with(kBlock) || after_number == std::string::npos) return tensor;
  return "blk.*" + tensor.substr(after_number);
}

std::string CountsText(const TypeCounts& counts) {
  Names parts;
  for (const auto& [type, count] : counts)
    parts.push_back(std::format("{} {}", count, TypeName(type)));
  return Join(parts);
}

// In the order in which the model first uses them.
std::vector<TensorKind> GroupByKind(const Structure& structure, const Plan& plan) {
  std::vector<TensorKind> kinds;
  for (size_t w = 0; w < plan.weights.size(); ++w) {
    const Weight& weight = structure.weights[w];
    const WeightPlan& planned = plan.weights[w];
    const std::string name = KindOf(weight.name);
    auto kind = std::ranges::find(kinds, name, &TensorKind::name);
    if (kind == kinds.end()) kind = kinds.insert(kind, {name});
    ++kind->types[planned.format];
    kind->pinned += planned.reason == Reason::kPinned;
    kind->elements += static_cast<double>(weight.elements());
    kind->bytes += static_cast<double>(WeightBytes(weight, planned.format));
    kind->error += planned.error;
  }
  return kinds;
}

}  // namespace

TextTable KindTable(const Structure& structure, const Plan& plan) {
  TextTable table{
      "Kinds of tensor", "lrrrl", {{"Tensors", "Bits", "Bytes", "Error share", "Types"}}};
  for (const TensorKind& kind : GroupByKind(structure, plan)) {
    std::string types = CountsText(kind.types);
    if (kind.pinned > 0) types += std::format(" ({} pinned)", kind.pinned);
    table.rows.push_back({kind.name, std::format("{:.2f}", 8 * kind.bytes / kind.elements),
                          Grouped(kind.bytes),
                          Percent(plan.error() > 0 ? kind.error / plan.error() : 0), types});
  }
  return table;
}

std::string CountTypes(const Plan& plan) {
  TypeCounts counts;
  for (const WeightPlan& weight : plan.weights) ++counts[weight.format];
  return CountsText(counts);
}

std::string DescribeText(const Accuracy& accuracy) {
  const Evidence& evidence = accuracy.evidence;
  const char* text =
      evidence.source == Evidence::kCalibration ? "the calibration text" : "held-out text";
  std::string sentence = std::format(
      "Measured on {} tokens of {}. Where llama.cpp rounds each layer's input to 8 "
      "bits, KL is {:.3g}.",
      Grouped(static_cast<double>(accuracy.tokens)), text, accuracy.kl_with_8_bit_inputs);
  if (!evidence.is_estimate()) return sentence;
  return sentence +
         std::format(" That gives an estimate: a bound needs {} windows that no fit has seen.",
                     evidence.samples_for_bound);
}

Summary SummarizeGgufStructure(const Structure& structure, const std::vector<Pin>& pins) {
  const Pinned pinned = PropagatePins(structure, pins);
  TextTable table{"Weights", "lrrll", {{"Tensor", "Rows", "Row length", "Pin", "Types that fit"}}};
  for (size_t w = 0; w < structure.weights.size(); ++w) {
    const Weight& weight = structure.weights[w];
    const std::vector<NumberFormat> types = BlockFormatsFor(weight.shape.back());
    const std::optional<Pin>& pin = pinned.weights[w];
    table.rows.push_back(
        {weight.name, std::to_string(weight.channels()), std::to_string(weight.shape.back()),
         pin ? pin->text : "",
         types.empty() ? "none" : Join(types | std::views::transform(&NumberFormat::name), " ")});
  }
  return {{table},
          {std::format("The metadata, the norms and the biases take {} bytes, whatever the plan.",
                       Grouped(static_cast<double>(structure.graph_bytes)))}};
}

}  // namespace quantplan
