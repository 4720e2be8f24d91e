#include <algorithm>

#include "src/base/errors.h"
#include "src/base/matrix.h"
#include "src/passes/analyze.h"
#include "src/passes/op_rules.h"

namespace quantplan {
namespace {

class Fitter {
 public:
  Fitter(const Model& model, const Target& target, Structure& structure)
      : model_(model), target_(target), structure_(structure), index_(IndexActivations(structure)) {
    for (const Weight& weight : structure.weights)
      weight_readers_.insert(weight.readers.begin(), weight.readers.end());
  }

  void FitLayer(Layer& layer) {
    layer.output_grid = GridOf(layer.output);
    Weight& weight = structure_.weights[layer.weight];
    const bool dense = !layer.op.starts_with("Conv");
    const bool depthwise =
        !dense && weight.shape[1] == 1 && model_.graph.Producer(layer.product)->Int("group", 1) > 1;
    weight.kind = dense                ? "dense"
                  : layer.op != "Conv" ? "transposed"
                  : depthwise          ? "depthwise"
                                       : "conv";

    const Target::Padding& padding = target_.padding;
    const int64_t inputs = weight.shape[weight.block_axis()];
    const int64_t taps = weight.elements() / (inputs * weight.channels());
    int64_t row = RoundUp(inputs, padding.input_channels) * taps;
    Activation& input = structure_.activations[index_.at(layer.input)];
    int64_t elements = input.elements;
    if (dense && layer.macs <= weight.elements()) {
      row = RoundUp(row, padding.one_row);
      elements = std::max(elements, row);
    } else if (!dense && input.shape.size() > 2) {
      elements = elements / input.shape[1] * RoundUp(input.shape[1], padding.activation_channels);
    }
    weight.padding =
        std::max(weight.padding,
                 RoundUp(weight.channels(), padding.output_channels) * row - weight.elements());
    int64_t& padded = padded_[input.view_of == kNone ? index_.at(layer.input) : input.view_of];
    padded = std::max(padded, elements);
    if (const int64_t most = std::max(weight.stored_elements(), elements);
        target_.most_elements > 0 && most > target_.most_elements) {
      throw InputError(
          "the layer {} has a tensor of {} elements with its padding, and the target {} takes at "
          "most {}",
          layer.name, most, target_.name, target_.most_elements);
    }
    if (dense || !index_.contains(layer.output)) return;
    const int output = index_.at(layer.output);
    const int64_t channels = structure_.activations[output].shape[1];
    padded_[output] = std::max(padded_[output], structure_.activations[output].elements / channels *
                                                    RoundUp(channels, padding.activation_channels));
  }

  void PadActivations() {
    for (const auto& [a, elements] : padded_) structure_.activations[a].elements = elements;
  }

  void FitGrid(Grid& grid) const {
    grid.signed_storage |= target_.activation_storage == Target::Storage::kSigned;
    grid.also_rounded.clear();
    for (size_t i = 1; i < grid.tensors.size(); ++i) {
      if (!IsMoved(grid.tensors[i], GridOf(grid.tensors[0])))
        grid.also_rounded.push_back(grid.tensors[i]);
    }
    const Node* producer = model_.graph.Producer(grid.tensors[0]);
    if (producer && grid.also_rounded.empty() && target_.fixed_outputs.contains(producer->op)) {
      grid.fixed = producer->op;
    }
    if (!target_.fixed_outputs.contains(grid.fixed)) grid.fixed.clear();
  }

  [[nodiscard]] std::string WhyFloat(const Step& step) const {
    const auto is_float = [&](const std::string& tensor) {
      const Activation& activation = structure_.activations[index_.at(tensor)];
      return activation.is_float && activation.grid == kNone;
    };
    const auto output = std::ranges::find_if(step.outputs, is_float);
    const bool float_input = std::ranges::any_of(step.inputs, is_float);
    if (step.layer != kNone || step.outputs.empty()) return "";
    const Node& node = *model_.graph.Producer(step.outputs[0]);
    if (!structure_.activations[index_.at(step.outputs[0])].is_float) return "";
    if (target_.file_format == "tflite" && !float_input && output == step.outputs.end()) return "";
    if (!node.inner.empty()) return "only the weights inside a subgraph are quantized";
    if (weight_readers_.contains(node.name))
      return "it has no integer kernel, so only its weights are quantized";
    if (node.Is("MatMul") || node.Is("Gemm") || node.Is("Einsum")) {
      return step.inputs.size() > 1 ? "a product of two activations"
                                    : "its weights are too few to quantize";
    }
    if (RoleOf(node, model_) == Role::kFloat) return "it has no integer form";
    if (float_input) return "an input is float";
    if (output != step.outputs.end()) return "no integer kernel reads its result";
    const bool constant_operand = (node.Is("Add") || node.Is("Mul") || node.Is("Concat")) &&
                                  step.inputs.size() < node.inputs.size();
    return constant_operand ? "an operand is a float constant" : "";
  }

 private:
  [[nodiscard]] int GridOf(const std::string& tensor) const {
    return index_.contains(tensor) ? structure_.activations[index_.at(tensor)].grid : kNone;
  }

  // Whether all of a tensor's values come unchanged from the grid.
  [[nodiscard]] bool IsMoved(const std::string& tensor, int grid) const {
    const Node* node = model_.graph.Producer(tensor);
    if (!node) return false;
    const auto on_grid = [&](const std::string& input) {
      return GridOf(input) == grid || IsMoved(input, grid);
    };
    if (node->Is("Concat")) return std::ranges::all_of(node->inputs, on_grid);
    const Role role = RoleOf(*node, model_);
    return (role == Role::kView || role == Role::kMove) && on_grid(node->inputs[0]);
  }

  const Model& model_;
  const Target& target_;
  Structure& structure_;
  std::map<std::string, int> index_;
  std::set<std::string> weight_readers_;  // Nodes that read weights and are no layers.
  std::map<int, int64_t> padded_;
};

}  // namespace

void FitToTarget(const Model& model, const Target& target, int64_t block_size,
                 Structure& structure) {
  Fitter fitter(model, target, structure);
  for (Layer& layer : structure.layers) fitter.FitLayer(layer);
  fitter.PadActivations();
  for (Weight& weight : structure.weights) {
    if (weight.shape[weight.block_axis()] > block_size) weight.block_size = block_size;
  }
  for (Grid& grid : structure.grids) fitter.FitGrid(grid);
  for (Step& step : structure.steps) step.why_float = fitter.WhyFloat(step);
  MarkSymmetricGrids(target, structure);
}

void MarkSymmetricGrids(const Target& target, Structure& structure) {
  if (target.takes_zero_points.empty()) return;
  std::set<std::string> computed, symmetric;
  for (const Step& step : structure.steps) {
    computed.insert(step.outputs.begin(), step.outputs.end());
    if (std::ranges::count(target.takes_zero_points, step.ops[0]) > 0) continue;
    symmetric.insert(step.inputs.begin(), step.inputs.end());
    symmetric.insert(step.outputs.begin(), step.outputs.end());
  }
  for (Grid& grid : structure.grids) {
    grid.symmetric = std::ranges::any_of(grid.tensors, [&](const std::string& tensor) {
      return symmetric.contains(tensor) || !computed.contains(tensor);
    });
  }
}

void NarrowBlockScales(const Model& model, Structure& structure) {
  // Float16 runs from 2^-24 to 2^16. Within these bounds, an 8-bit scale keeps seven of its bits,
  // and a 2-bit scale has room for a channel's factor.
  constexpr float kLeast = 0x1p-10F;
  constexpr float kMost = 0x1p8F;
  for (Weight& weight : structure.weights) {
    if (weight.block_size == 0) continue;
    const float largest = LargestMagnitude(model.constants.at(weight.name).floats());
    if (largest >= kLeast && largest <= kMost) weight.block_scale_bits = 16;
  }
}

}  // namespace quantplan
