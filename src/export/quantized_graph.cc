#include "src/export/quantized_graph.h"

#include <algorithm>
#include <bit>

#include "src/passes/weight_layout.h"

namespace quantplan {
namespace {

using Access = QuantizedTensor::Access;

// One scale is a scalar, and several are a list.
Tensor ScaleList(const std::vector<float>& scales) {
  return Tensor::Floats(scales.size() == 1 ? Shape{} : Shape{std::ssize(scales)}, scales);
}

// A runtime would dequantize all of an embedding table in every run, unless its rows are gathered
// first.
bool IsLookedUp(const Model& model, const Weight& weight, const WeightPlan& planned) {
  constexpr int64_t kLeastElements = 1 << 16;  // A smaller table is quick to dequantize.
  const auto gathers_rows = [&](const Node* reader) {
    return reader->Is("Gather") && reader->Int("axis", 0) == 0;
  };
  const auto block = static_cast<uint64_t>(planned.format.block_size);
  const bool has_kernel = planned.format.bits > 4 || block == 0 ||
                          (block >= kLeastLookupBlock && std::has_single_bit(block));
  return weight.shape.size() == 2 && weight.elements() >= kLeastElements &&
         planned.scales.size() > 1 && !planned.stored_unsigned && has_kernel &&
         std::ranges::all_of(model.graph.Consumers(weight.name), gathers_rows);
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
  for (int32_t& code : codes) code += tensor.zero_point;
  tensor.codes = Tensor::Integers(tensor.type(), weight.shape, codes);
  bool unfused = planned.unfused || (weight.layers.empty() && weight.kind != "table");
  if (format.block_size > 0) {
    tensor.axis = weight.block_axis();
    Shape shape = weight.shape;
    shape[tensor.axis] = (shape[tensor.axis] - 1) / format.block_size + 1;
    tensor.shaped_scales =
        Tensor::Floats(shape, FromChannelRows(planned.scales, shape, weight.axis));
    // No kernel for integer inputs takes scales by the block.
    for (const int l : weight.layers)
      unfused |= !plan.grids[structure.layers[l].input_grid].is_float();
  } else if (!weight.layers.empty()) {
    tensor.needs_zero_points =
        planned.stored_unsigned || structure.layers[weight.layers[0]].NeedsZeroPoints(format.bits);
  }
  if (unfused) tensor.access = Access::kUnfused;
  if (IsLookedUp(model, weight, planned)) tensor.access = Access::kLookedUp;
  return tensor;
}

// Types the layer's bias, and marks the operators that must stay out of an integer kernel.
void PlaceLayer(const Layer& layer, const Plan& plan, const Parameters& parameters,
                QuantizedGraph& graph) {
  const auto producer = [&](const std::string& tensor) -> QuantizedOperator& {
    return graph.operators[graph.model.graph.IndexOf(*graph.model.graph.Producer(tensor))];
  };
  const WeightPlan& weight = plan.weights[layer.weight];
  if (weight.is_float() || weight.format.block_size > 0) producer(layer.output).in_float = true;
  if (layer.bias.empty()) return;

  const Tensor& bias = parameters.biases.at(layer.bias);
  const BiasPlan& planned = plan.biases.at(layer.bias);
  const std::vector<float> scales = BiasScales(layer, plan);
  const bool fusable = bias.type() == Type::kInt32 && planned.own_scale == 0;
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
  if (fusable) return;
  if (layer.bias_in_accumulator) {
    producer(layer.output).in_float = true;
  } else if (!plan.grids[layer.input_grid].is_float()) {
    producer(layer.sum).stands_alone = true;
  }
}

}  // namespace

QuantizedGraph PlaceQuantizers(const Model& model, const Structure& structure, const Plan& plan,
                               const Parameters& parameters, WeightSigns signs) {
  QuantizedGraph graph{model};
  for (const Node& node : model.graph.nodes()) graph.operators.push_back({node});
  for (size_t w = 0; const Weight& weight : structure.weights) {
    WeightPlan planned = plan.weights[w++];
    if (planned.is_float()) continue;
    if (signs == WeightSigns::kPortable)
      planned.stored_unsigned =
          weight.SaturatesIfSigned(planned.format.bits, planned.format.block_size);
    graph.tensors.push_back(
        PlaceWeight(model, structure, plan, weight, planned, parameters.weights.at(weight.name)));
  }
  for (const Layer& layer : structure.layers) PlaceLayer(layer, plan, parameters, graph);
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
