// With x = 1 for an operand that an integer kernel takes, and 0 for another, a step's time is
//
//   in_float + sum(conversion * is_integer) - saving * product(x).
//
// The search takes costs of one or two tensors. Weights that are always narrow drop out of the
// product, which leaves a layer its input and its output. An Add has three operands, and its
// product is bounded by pairs.
#include "src/plan/time_model.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

namespace quantplan {
namespace {

// Integer times count for this much more than they were fitted at. An island that barely pays is
// then left in float, where no error of the model can make it slower.
constexpr double kIntegerMargin = 1.05;
constexpr int64_t kLanes = 16;  // Output channels are computed in whole vectors.

bool IsNarrow(const NumberFormat& format) { return format.bits <= 8 && format.block_size == 0; }

// The kernel of an operator that runs on integers, or empty. A view has one that takes no time.
std::string IntegerKernel(const std::string& op) {
  static const std::map<std::string, std::string> kKernels = {
      {"Add", "add"},       {"AveragePool", "pool"}, {"Concat", "copy"},
      {"Flatten", "view"},  {"Gather", "copy"},      {"GlobalAveragePool", "add"},
      {"Identity", "view"}, {"LeakyRelu", "map"},    {"MaxPool", "pool"},
      {"Mul", "add"},       {"Reshape", "view"},     {"Resize", "copy"},
      {"Sigmoid", "map"},   {"Slice", "copy"},       {"Split", "copy"},
      {"Squeeze", "view"},  {"Transpose", "copy"},   {"Unsqueeze", "view"}};
  const auto found = kKernels.find(op);
  return found == kKernels.end() ? "" : found->second;
}

std::string LayerKernel(const Weight& weight, const Activation& input) {
  if (weight.kind == "dense") return "dense";
  if (weight.kind == "depthwise")
    return weight.channels() % kLanes == 0 ? "depthwise" : "unaligned_depthwise";
  const int64_t inputs = weight.shape[weight.block_axis()];
  const bool grouped = input.shape.size() > 1 && input.shape[1] != inputs;
  if (grouped || inputs % 4 != 0 || weight.channels() % 8 != 0) return "unaligned_conv";
  return weight.elements() > inputs * weight.channels() ? "conv" : "pointwise";
}

// Gathers a row that has one table for each tensor.
class RowBuilder {
 public:
  explicit RowBuilder(const AllocationProblem& problem) : problem_(problem) {}

  [[nodiscard]] const std::vector<NumberFormat>& Options(TensorId id) const {
    return problem_.options[problem_.PositionOf(id)];
  }

  void Add(double time) { row_.fixed += time; }

  void Add(TensorId id, const std::function<double(const NumberFormat&)>& time) {
    for (const NumberFormat& format : Options(id)) own_[id][format] += time(format);
  }

  void Add(TensorId first, TensorId second,
           const std::function<double(const NumberFormat&, const NumberFormat&)>& time) {
    problem_.Charge(row_, first, second, time);
  }

  // Adds `time` for the choices in which all of these tensors are narrow.
  void AddIfAllNarrow(std::vector<TensorId> ids, double time) {
    std::erase_if(ids, [&](TensorId id) { return std::ranges::all_of(Options(id), IsNarrow); });
    if (ids.empty()) return Add(time);
    if (ids.size() == 1) return Add(ids[0], [&](const auto& f) { return time * IsNarrow(f); });
    // Each input has a share of the time with the result. Where the inputs differ, some shares of a
    // saving are not earned, and they are taken back.
    const double inputs = static_cast<double>(ids.size() - 1);
    const double share = std::ceil(time / inputs);
    const double unearned = -share * (inputs - 1);
    for (size_t i = 0; i + 1 < ids.size(); ++i) {
      Add(ids[i], ids.back(),
          [&](const auto& a, const auto& b) { return share * (IsNarrow(a) && IsNarrow(b)); });
      if (i == 0 || unearned <= 0) continue;
      Add(ids[i - 1], ids[i],
          [&](const auto& a, const auto& b) { return unearned * (IsNarrow(a) != IsNarrow(b)); });
    }
  }

  Row Finish() && {
    for (const auto& [id, times] : own_)
      problem_.Charge(row_, id, [&](const NumberFormat& format) { return times.at(format); });
    return std::move(row_);
  }

 private:
  const AllocationProblem& problem_;
  Row row_;
  std::map<TensorId, std::map<NumberFormat, double>> own_;
};

}  // namespace

TimeModel::TimeModel(const Structure& structure, const Target& target)
    : structure_(structure), target_(target) {
  for (const Activation& activation : structure.activations)
    activations_[activation.name] = &activation;
  std::set<std::string> made, read;
  const std::map<std::string, double> transposes = TransposesAfter();
  for (const Step& step : structure.steps) {
    AddStep(step);
    Operation& operation = operations_.back();
    if (!operation.operands.empty() && transposes.contains(step.outputs[0]) &&
        activations_.at(step.outputs[0])->grid != kNone)
      operation.conversions.back().second += transposes.at(step.outputs[0]);
    made.insert(step.outputs.begin(), step.outputs.end());
    read.insert(step.inputs.begin(), step.inputs.end());
  }
  Operation& ports = operations_.emplace_back();
  for (const Activation& activation : structure.activations) {
    if (!made.contains(activation.name) || !read.contains(activation.name))
      AddConversion(activation, ports);
  }
}

double TimeModel::Time(const std::string& kernel, const std::string& form,
                       const Target::Rates& counts) const {
  const auto forms = target_.kernel_times.find(kernel);
  if (forms == target_.kernel_times.end()) return 0;
  const auto found = forms->second.find(form);
  if (found == forms->second.end()) return form == "unsigned" ? Time(kernel, "signed", counts) : 0;
  const Target::Rates& rates = found->second;
  const double time = rates.call + rates.mac * counts.mac + rates.tap * counts.tap +
                      rates.input * counts.input + rates.output * counts.output +
                      rates.weight * counts.weight;
  return std::round(form == "float" ? time : kIntegerMargin * time);
}

bool TimeModel::IsUnsigned(int weight, const NumberFormat& format) const {
  return target_.unsigned_weights &&
         structure_.weights[weight].SaturatesIfSigned(format.bits, format.block_size);
}

// An image also changes its layout, since integer kernels want the channels last.
void TimeModel::AddConversion(const Activation& activation, Operation& operation) const {
  if (activation.grid == kNone) return;
  const char* kernel = activation.shape.size() > 3 ? "convert_image" : "convert";
  operation.conversions.emplace_back(
      TensorId{TensorId::kGrid, activation.grid},
      Time(kernel, "signed", {.output = static_cast<double>(activation.elements)}));
}

// If a shortcut is rounded from float, ONNX Runtime leaves its channels first. Each sum that it
// then flows into is transposed to and fro, which takes about as long as one copy.
std::map<std::string, double> TimeModel::TransposesAfter() const {
  std::map<std::string, double> times;
  if (!target_.is_onnx_runtime()) return times;
  for (const Step& step : structure_.steps | std::views::reverse) {
    if (step.layer != kNone || step.outputs.empty()) continue;
    const Activation& result = *activations_.at(step.outputs[0]);
    if (result.grid == kNone || result.shape.size() <= 3) continue;
    double time = times[result.name];
    if (step.ops[0] == "Add" && step.inputs.size() == 2)
      time += Time("copy", "signed", {.input = static_cast<double>(result.elements)});
    for (const std::string& input : step.inputs) times[input] = std::max(times[input], time);
  }
  return times;
}

void TimeModel::AddLayer(const Layer& layer, Operation& operation) const {
  const Weight& weight = structure_.weights[layer.weight];
  const Activation& input = *activations_.at(layer.input);
  const auto channels = static_cast<double>(weight.channels());
  const auto elements = static_cast<double>(weight.elements());
  const double window =
      elements / channels / static_cast<double>(weight.shape[weight.block_axis()]);
  const double rows = static_cast<double>(layer.macs) / elements;
  const Target::Rates counts{
      .mac = rows * elements / channels * static_cast<double>(RoundUp(weight.channels(), kLanes)),
      .tap = rows * window,
      .input = static_cast<double>(input.elements),
      .output = rows * channels,
      .weight = elements};
  const std::string kernel = LayerKernel(weight, input);
  operation.in_float = Time(kernel, "float", counts);
  if (weight.kind == "transposed") return;

  operation.on_integers = Time(kernel, "signed", counts);
  operation.weight = layer.weight;
  operation.unsigned_surcharge =
      std::max(0.0, Time(kernel, "unsigned", counts) - operation.on_integers);
  operation.operands = {{TensorId::kWeight, layer.weight}, {TensorId::kGrid, layer.input_grid}};
  if (weight.kind != "dense") {
    if (layer.output_grid == kNone) return operation.operands.clear();
    if (layer.output_grid != layer.input_grid)
      operation.operands.push_back({TensorId::kGrid, layer.output_grid});
  }
}

void TimeModel::AddStep(const Step& step) {
  Operation& operation = operations_.emplace_back();
  std::vector<TensorId> grids;
  bool all_on_grids = step.why_float.empty();
  Target::Rates counts;
  for (const Names* names : {&step.inputs, &step.outputs}) {
    for (const std::string& name : *names) {
      const auto found = activations_.find(name);
      if (found == activations_.end() || !found->second->is_float) continue;
      const Activation& activation = *found->second;
      (names == &step.inputs ? counts.input : counts.output) +=
          static_cast<double>(activation.elements);
      AddConversion(activation, operation);
      all_on_grids &= activation.grid != kNone;
      std::erase(grids, TensorId{TensorId::kGrid, activation.grid});
      grids.push_back({TensorId::kGrid, activation.grid});
    }
  }
  if (step.layer != kNone) {
    AddLayer(structure_.layers[step.layer], operation);
    readers_.emplace(operation.weight, operations_.size() - 1);
    return;
  }
  if (counts.output == 0) return operation.conversions.clear();  // It reads only a shape.
  const std::string kernel = IntegerKernel(step.ops[0]);
  counts.input = kernel == "copy" ? counts.output : std::max(counts.input, counts.output);
  operation.in_float = Time(kernel.empty() ? "add" : kernel, "float", counts);
  if (kernel.empty() || !all_on_grids) return;
  operation.on_integers = Time(kernel, "signed", counts);
  operation.operands = grids;
}

Row TimeModel::RowFor(const AllocationProblem& problem) const {
  RowBuilder row(problem);
  for (const Operation& operation : operations_) {
    row.Add(operation.in_float);
    double replaced = operation.in_float;
    for (const auto& [grid, time] : operation.conversions) {
      row.Add(grid, [&](const NumberFormat& format) { return format.is_float() ? 0 : time; });
      if (std::ranges::count(operation.operands, grid) > 0) replaced += time;
    }
    const auto can_be_narrow = [&](TensorId id) {
      return std::ranges::any_of(row.Options(id), IsNarrow);
    };
    if (operation.operands.empty() || !std::ranges::all_of(operation.operands, can_be_narrow))
      continue;
    row.AddIfAllNarrow(operation.operands, operation.on_integers - replaced);
    if (operation.weight == kNone) continue;
    row.Add(operation.operands[0], operation.operands[1],
            [&](const auto& weight, const auto& input) {
              return operation.unsigned_surcharge *
                     (IsUnsigned(operation.weight, weight) && IsNarrow(input));
            });
  }
  return std::move(row).Finish();
}

double TimeModel::OfLayers(int weight, const NumberFormat& format,
                           const Allocation& allocation) const {
  const auto is_narrow = [&](TensorId id) {
    return IsNarrow(id.is_weight() ? format : allocation.at(id));
  };
  double sum = 0;
  for (auto [reader, end] = readers_.equal_range(weight); reader != end; ++reader) {
    const Operation& operation = operations_[reader->second];
    const bool on_integers =
        !operation.operands.empty() && std::ranges::all_of(operation.operands, is_narrow);
    sum += on_integers
               ? operation.on_integers + operation.unsigned_surcharge * IsUnsigned(weight, format)
               : operation.in_float;
    for (const auto& [grid, time] : operation.conversions) {
      const bool is_fused = on_integers && std::ranges::count(operation.operands, grid) > 0;
      if (!is_fused && !allocation.at(grid).is_float()) sum += time;
    }
  }
  return sum;
}

}  // namespace quantplan
