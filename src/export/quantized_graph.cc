#include "src/export/quantized_graph.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

using Access = QuantizedTensor::Access;

// One scale is a scalar, and several are a list.
Tensor ScaleList(const std::vector<float>& scales) {
  return Tensor::Floats(scales.size() == 1 ? Shape{} : Shape{std::ssize(scales)}, scales);
}

bool AreFloat16(const std::vector<float>& values) {
  return std::ranges::all_of(values,
                             [](float value) { return static_cast<_Float16>(value) == value; });
}

bool HasLookupKernel(const NumberFormat& format) {
  const auto block = static_cast<uint64_t>(format.block_size);
  return block == 0 || (block >= kLeastLookupBlock && std::has_single_bit(block));
}

// A large embedding table stays integers in memory, and its rows are gathered first.
bool IsLookedUp(const Model& model, const Weight& weight, const WeightPlan& planned) {
  constexpr int64_t kLeastElements = 1 << 16;
  const auto gathers_rows = [&](const Node* reader) {
    return reader->Is("Gather") && reader->Int("axis", 0) == 0;
  };
  return weight.shape.size() == 2 && weight.elements() >= kLeastElements &&
         planned.scales.size() > 1 && !planned.stored_unsigned &&
         std::ranges::all_of(model.graph.Consumers(weight.name), gathers_rows);
}

Access FirstWritersAccess(const Model& model, const Structure& structure, const Plan& plan,
                          const Weight& weight, const WeightPlan& planned) {
  const NumberFormat& format = planned.format;
  if (IsLookedUp(model, weight, planned) && (format.bits > 4 || HasLookupKernel(format)))
    return Access::kLookedUp;
  bool unfused = planned.unfused || (weight.layers.empty() && weight.kind != "table");
  // No kernel for integer inputs takes scales by the block.
  for (const int l : weight.layers)
    unfused |= format.block_size > 0 && !plan.grids[structure.layers[l].input_grid].is_float();
  return unfused ? Access::kUnfused : Access::kFusable;
}

// Whether no type of ONNX will do for a narrow weight. A file that simulates a chip may hold it in
// a wider one, as its size is not the chip's.
bool NeedsPacking(const QuantizedTensor& weight, const OnnxStyle& style) {
  const NumberFormat& format = weight.format;
  if (style.writer == 1 || format.bits >= 8) return false;
  if (weight.access == Access::kStorageOnly || (style.opset != 0 && style.opset < kLeastOpset))
    return true;
  if (weight.access == Access::kLookedUp) return format.bits != 4 || !HasLookupKernel(format);
  // The integer kernels take int8, but the one for blocks takes int4.
  return style.runtime != Target::Runtime::kNone && format.block_size == 0;
}

QuantizedTensor PlaceWeight(const Model& model, const Structure& structure, const Plan& plan,
                            const Weight& weight, const WeightPlan& planned,
                            std::vector<int32_t> codes) {
  const NumberFormat& format = planned.format;
  QuantizedTensor tensor{QuantizedTensor::kWeight,
                         weight.name,
                         format,
                         {format.bits, !planned.stored_unsigned},
                         planned.zero_point(),
                         planned.scales,
                         ScaleList(planned.scales),
                         weight.axis};
  if (plan.onnx.writer == 1) {
    tensor.access = FirstWritersAccess(model, structure, plan, weight, planned);
  } else if (IsLookedUp(model, weight, planned)) {
    tensor.access = Access::kLookedUp;
  } else if (planned.storage_only) {
    tensor.access = Access::kStorageOnly;
  }
  tensor.is_tied = weight.is_tied() && planned.scales.size() > 1;
  tensor.packed = NeedsPacking(tensor, plan.onnx);
  for (int32_t& code : codes) code += tensor.zero_point;
  tensor.codes = Tensor::Integers(tensor.type(), weight.shape, codes);
  if (format.block_size > 0) {
    tensor.axis = weight.block_axis();
    Shape shape = weight.shape;
    shape[tensor.axis] = (shape[tensor.axis] - 1) / format.block_size + 1;
    tensor.shaped_scales =
        Tensor::Floats(shape, FromChannelRows(planned.scales, shape, weight.axis));
    // Scales that the user set by hand may need all 32 bits.
    if (plan.onnx.writer >= 3 && weight.block_scale_bits == 16 && AreFloat16(planned.scales))
      tensor.scale_type = Type::kFloat16;
  } else if (!weight.layers.empty()) {
    tensor.needs_zero_points =
        planned.stored_unsigned ||
        structure.layers[weight.layers[0]].NeedsZeroPoints(tensor.packed ? 8 : format.bits);
  }
  return tensor;
}

// Types the layer's bias, and marks the operators that must stay out of an integer kernel.
void PlaceLayer(const Structure& structure, const Layer& layer, const Plan& plan,
                const Parameters& parameters, QuantizedGraph& graph) {
  const auto producer = [&](const std::string& tensor) -> QuantizedOperator& {
    return graph.operators[graph.model.graph.IndexOf(*graph.model.graph.Producer(tensor))];
  };
  const WeightPlan& weight = plan.weights[layer.weight];
  const bool reads_integers = !plan.grids[layer.input_grid].is_float();
  bool& in_float = producer(layer.output).in_float;
  // The runtime looks for an integer kernel only behind an integer input.
  const bool may_fuse = reads_integers || plan.onnx.writer == 1;
  in_float = may_fuse && (weight.is_float() || weight.format.block_size > 0 || weight.storage_only);
  if (layer.bias.empty()) return;

  const Tensor& bias = parameters.biases.at(layer.bias);
  const BiasPlan& planned = plan.biases.at(layer.bias);
  const std::vector<float> scales = BiasScales(layer, plan);
  const bool fusable =
      bias.type() == Type::kInt32 && planned.own_scale == 0 && !weight.storage_only;
  graph.model.constants[layer.bias] = Dequantized(bias, scales);
  if (!scales.empty()) {
    graph.tensors.push_back({QuantizedTensor::kBias,
                             layer.bias,
                             planned.format(),
                             {planned.bits},
                             0,
                             scales,
                             ScaleList(scales),
                             0,
                             bias,
                             fusable ? Access::kFusable : Access::kFolded});
  }
  if (fusable && plan.onnx.runtime == Target::Runtime::kOnnxRuntime) {
    graph.tensors.back().scale_factors = {structure.weights[layer.weight].name,
                                          structure.grids[layer.input_grid].tensors[0]};
  }
  if (fusable) return;
  if (layer.bias_in_accumulator) {
    in_float = may_fuse;
  } else if (reads_integers) {
    producer(layer.sum).stands_alone = true;
  }
}

// TFLite's ADD and SUB abort unless they can scale their sum down, from 20 or 15 bits of headroom.
// Widening a grid divides its scale by 128, and narrowing it multiplies that by 256.
bool CanScaleSum(const StepKernel& kernel, int bits, const Structure& structure, const Plan& plan) {
  const auto scale = [&](int a) {
    const GridPlan& grid = plan.grids[structure.activations[a].grid];
    if (grid.format.bits == bits) return grid.quantizer.scale;
    return std::ldexp(grid.quantizer.scale, grid.format.bits < bits ? -7 : 8);
  };
  const float limit = std::ldexp(scale(kernel.results.at(0)), bits == 8 ? 19 : 14);
  return std::ranges::all_of(kernel.operands, [&](int a) { return scale(a) < limit; });
}

void PlaceKernels(const Structure& structure, const Plan& plan, QuantizedGraph& graph) {
  std::map<std::string, int> bits_by_node;
  for (const StepKernel& kernel : structure.deployment->kernels)
    bits_by_node[structure.steps[kernel.step].nodes[0]] = KernelBits(kernel, structure, plan);
  for (QuantizedOperator& op : graph.operators) {
    if (bits_by_node.contains(op.node.name)) op.kernel_bits = bits_by_node.at(op.node.name);
  }
}

}  // namespace

int KernelBits(const StepKernel& kernel, const Structure& structure, const Plan& plan) {
  const int layer = structure.steps[kernel.step].layer;
  if (layer != kNone && plan.weights[structure.layers[layer].weight].is_float()) return kFloatBits;
  int bits = 8;
  for (const std::vector<int>* tensors : {&kernel.operands, &kernel.results}) {
    for (const int a : *tensors)
      bits = std::max(bits, plan.grids[structure.activations[a].grid].format.bits);
  }
  if (bits == kFloatBits || kernel.widest_bits == 0) return kFloatBits;
  if (bits > kernel.widest_bits && !structure.deployment->avoids_floats) return kFloatBits;
  bits = std::min(bits, kernel.widest_bits);
  const bool sums = kernel.op == "ADD" || kernel.op == "SUB";
  return sums && !CanScaleSum(kernel, bits, structure, plan) ? kFloatBits : bits;
}

QuantizedGraph PlaceQuantizers(const Model& model, const Structure& structure, const Plan& plan,
                               const Parameters& parameters, WeightSigns signs) {
  QuantizedGraph graph{.model = model, .writer = plan.onnx.writer};
  for (const Node& node : model.graph.nodes()) graph.operators.push_back({node});
  for (size_t w = 0; const Weight& weight : structure.weights) {
    WeightPlan planned = plan.weights[w++];
    if (planned.is_float()) continue;
    if (signs == WeightSigns::kPortable && !planned.storage_only)
      planned.stored_unsigned =
          weight.SaturatesIfSigned(planned.format.bits, planned.format.block_size);
    graph.tensors.push_back(
        PlaceWeight(model, structure, plan, weight, planned, parameters.weights.at(weight.name)));
  }
  for (const Layer& layer : structure.layers) PlaceLayer(structure, layer, plan, parameters, graph);
  // Those marks are for ONNX Runtime, and would keep another runtime from its integer kernels.
  if (signs == WeightSigns::kAsPlanned && IsOtherRuntime(plan.onnx.runtime)) {
    for (QuantizedOperator& op : graph.operators) op.in_float = op.stands_alone = false;
  }
  if (structure.deployment) PlaceKernels(structure, plan, graph);
  for (size_t g = 0; const Grid& grid : structure.grids) {
    const GridPlan& planned = plan.grids[g++];
    if (planned.is_float()) continue;
    const auto& [integers, scale, zero_point] = planned.quantizer;
    for (const std::string& name : grid.tensors) {
      graph.tensors.push_back({QuantizedTensor::kActivation,
                               name,
                               planned.format,
                               integers,
                               zero_point,
                               {scale},
                               Tensor::Scalar(scale)});
      graph.tensors.back().grid = grid.tensors[0];
      graph.tensors.back().rounded = std::ranges::count(grid.Rounded(), name) > 0;
    }
  }
  return graph;
}

}  // namespace quantplan
