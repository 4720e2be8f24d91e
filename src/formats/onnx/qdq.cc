// Before:  x -> Conv(w, b) -> y
// After:   x -> Q -> DQ -> Conv(DQ(w), DQ(b)) -> Q -> DQ -> y
//
// A value narrower than its type, such as a 3-bit activation in a uint8, is clipped before its Q.
#include <algorithm>
#include <bit>

#include "src/export/export.h"

namespace quantplan {
namespace {

constexpr int64_t kLeastLookedUp = 1 << 16;  // Elements. A smaller table is quick to dequantize.
constexpr int64_t kLeastLookupBlock = 16;

class QdqWriter {
 public:
  QdqWriter(const Model& model, const Structure& structure, const Plan& plan, bool keeps_signs)
      : model_(model),
        structure_(structure),
        plan_(plan),
        keeps_signs_(keeps_signs),
        fresh_(model) {}

  Model Write(const Parameters& parameters) && {
    for (size_t w = 0; w < plan_.weights.size(); ++w)
      AddWeight(structure_.weights[w], plan_.weights[w], parameters);
    for (const Layer& layer : structure_.layers) AddBias(layer, parameters);
    for (size_t g = 0; g < plan_.grids.size(); ++g) AddGrid(structure_.grids[g], plan_.grids[g]);

    std::map<std::string, std::string> replaced;
    for (const Port& input : model_.inputs) {
      if (!grids_.contains(input.name)) continue;
      Requantize(input.name, input.name,
                 replaced[input.name] = fresh_(input.name + "/dequantized"));
    }
    for (Node node : model_.graph.nodes()) {
      if (replacements_.contains(node.name)) node = replacements_[node.name];
      for (std::string& input : node.inputs) {
        if (replaced.contains(input)) input = replaced[input];
      }
      const Names outputs = node.outputs;
      for (std::string& output : node.outputs) {
        if (grids_.contains(output)) output = fresh_(output + "/exact");
      }
      nodes_.push_back(node);
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (grids_.contains(outputs[i])) Requantize(outputs[i], node.outputs[i], outputs[i]);
      }
    }
    model_.SetNodes(std::move(nodes_));
    if (!plan_.converters.empty()) SplitIntoTiles(structure_, plan_, model_);
    return std::move(model_);
  }

 private:
  // The names of a grid's constants. The bounds are for a tensor that needs clipping.
  struct GridNames {
    std::string scale, zero_point, low, high, half;
  };

  std::string Constant(const std::string& wanted_name, const Tensor& value) {
    return model_.constants.emplace(fresh_(wanted_name), value).first->first;
  }

  std::string Emit(const std::string& op, Names inputs, const std::string& output,
                   std::map<std::string, Attribute> attributes = {}) {
    nodes_.push_back(
        {op, std::move(inputs), {output}, std::move(attributes), fresh_(output + "/" + op)});
    return output;
  }

  [[nodiscard]] bool IsLookedUp(const Weight& weight, const WeightPlan& planned) const {
    const auto gathers_rows = [&](const Node* reader) {
      return reader->Is("Gather") && reader->Int("axis", 0) == 0;
    };
    const bool has_kernel = planned.bits > 4 || planned.block_size == 0 ||
                            (planned.block_size >= kLeastLookupBlock &&
                             std::has_single_bit(static_cast<uint64_t>(planned.block_size)));
    return weight.shape.size() == 2 && weight.elements() >= kLeastLookedUp &&
           planned.scales.size() > 1 && !planned.stored_unsigned && has_kernel &&
           std::ranges::all_of(model_.graph.Consumers(weight.name), gathers_rows);
  }

  // The runtime would dequantize all of a table in every run. So its rows are gathered first: for
  // 4-bit ones, which Gather does not take, by an operator of the runtime's own.
  void AddTable(const Weight& weight, const WeightPlan& planned, const Tensor& codes) {
    const std::string integers = Constant(weight.name + "/integers", codes);
    const std::string scales =
        Constant(weight.name + "/scale",
                 Tensor::Floats({weight.shape[0], std::ssize(planned.scales) / weight.shape[0]},
                                planned.scales));
    const int64_t whole_row =
        std::max<int64_t>(kLeastLookupBlock, std::bit_ceil(static_cast<uint64_t>(weight.shape[1])));
    const int64_t block = planned.block_size > 0 ? planned.block_size : whole_row;
    for (const Node* gather : model_.graph.Consumers(weight.name)) {
      const std::string &indices = gather->inputs[1], &rows = gather->outputs[0];
      Node& lookup = replacements_[gather->name] = *gather;
      if (planned.bits <= 4) {
        lookup = {
            "GatherBlockQuantized",
            {integers, indices, scales},
            {rows},
            {{"gather_axis", int64_t{0}}, {"quantize_axis", int64_t{1}}, {"block_size", block}},
            gather->name,
            "com.microsoft"};
        model_.opsets.emplace(lookup.domain, 1);
        continue;
      }
      lookup.op = "DequantizeLinear";
      lookup.inputs = {Emit("Gather", {integers, indices}, fresh_(rows + "/codes")),
                       Emit("Gather", {scales, indices}, fresh_(rows + "/scales"))};
      lookup.attributes = {{"axis", int64_t{-1}}, {"block_size", block}};
    }
  }

  void AddWeight(const Weight& weight, WeightPlan planned, const Parameters& parameters) {
    if (planned.is_float()) return;
    if (!keeps_signs_)
      planned.stored_unsigned = weight.SaturatesIfSigned(planned.bits, planned.block_size);
    const Type type = planned.stored_unsigned ? Type::kUint8 : StorageType(planned.bits, true, 4);
    std::vector<int32_t> codes = parameters.weights.at(weight.name);
    for (int32_t& code : codes) code += planned.zero_point();
    if (IsLookedUp(weight, planned))
      return AddTable(weight, planned, Tensor::Integers(type, weight.shape, codes));
    const Tensor scales = ScaleTensor(weight, planned);
    Names inputs = {
        Constant(weight.name + "/integers", Tensor::Integers(type, weight.shape, codes)),
        Constant(weight.name + "/scale", scales)};
    const auto has_integer_input = [&](int l) {
      return !plan_.grids[structure_.layers[l].input_grid].is_float();
    };
    std::map<std::string, Attribute> attributes = {{"axis", int64_t{weight.axis}}};
    bool hidden = weight.layers.empty() && weight.kind != "table";
    if (planned.block_size > 0) {
      attributes = {{"axis", int64_t{weight.block_axis()}}, {"block_size", planned.block_size}};
      hidden |= std::ranges::any_of(weight.layers, has_integer_input);
    } else if (planned.stored_unsigned ||
               (!weight.layers.empty() &&
                structure_.layers[weight.layers[0]].NeedsZeroPoints(planned.bits))) {
      inputs.push_back(
          Constant(weight.name + "/zero_point",
                   Tensor::Integers(type, scales.shape(),
                                    std::vector(scales.size(), planned.zero_point()))));
    }
    model_.constants.erase(weight.name);
    const std::string output = hidden ? fresh_(weight.name + "/dequantized") : weight.name;
    Emit("DequantizeLinear", inputs, output, attributes);
    if (hidden) Hide(output, weight.name);
  }

  void AddBias(const Layer& layer, const Parameters& parameters) {
    const WeightPlan& weight = plan_.weights[layer.weight];
    if (weight.is_float() || weight.block_size > 0) unfusable_.insert(layer.output);
    if (layer.bias.empty()) return;
    const Tensor& bias = parameters.biases.at(layer.bias);
    const std::vector<float> scales = BiasScales(layer, plan_);
    if (bias.type() == Type::kInt32 && plan_.biases.at(layer.bias).own_scale == 0) {
      model_.constants.erase(layer.bias);
      const Shape shape = scales.size() == 1 ? Shape{} : bias.shape();
      Emit("DequantizeLinear",
           {Constant(layer.bias + "/integers", bias),
            Constant(layer.bias + "/scale", Tensor::Floats(shape, scales))},
           layer.bias, {{"axis", int64_t{0}}});
      return;
    }
    model_.constants[layer.bias] = Dequantized(bias, scales);
    if (layer.bias_in_accumulator) {
      unfusable_.insert(layer.output);
    } else if (!plan_.grids[layer.input_grid].is_float()) {
      // The runtime would make a MatMul and its Add one Gemm, which a float bias keeps in float.
      const Node& add = *model_.graph.Producer(layer.sum);
      (replacements_[add.name] = add).op = "Sum";
    }
  }

  void AddGrid(const Grid& grid, const GridPlan& planned) {
    if (planned.is_float()) return;
    const Quantizer& quantizer = planned.quantizer;
    const CodeRange& format = quantizer.format;
    const std::string& first = grid.tensors[0];
    const Type type = StorageType(format.bits, format.is_signed);
    GridNames names{
        Constant(first + "/scale", Tensor::Scalar(quantizer.scale)),
        Constant(first + "/zero_point", Tensor::Integers(type, {}, {&quantizer.zero_point, 1}))};
    for (const std::string& tensor : grid.tensors) grids_[tensor] = names;
    if (format.bits < BitsOf(type)) {
      names.low = Constant(first + "/low", Tensor::Scalar(quantizer.Dequantize(format.low())));
      names.high = Constant(first + "/high", Tensor::Scalar(quantizer.Dequantize(format.high())));
    }
    if (format.rounding == Rounding::kHalfUp)
      names.half = Constant(first + "/half", Tensor::Scalar(0.5));
    for (const std::string& tensor : grid.Rounded()) grids_[tensor] = names;
  }

  // ONNX Runtime fuses a layer that stands between a DQ and a Q into an integer kernel. Unasked, it
  // then quantizes float weights and biases, and it fails on scales that the kernel lacks. A sum of
  // one term hides the pattern.
  std::string Hide(const std::string& from, const std::string& to) {
    return Emit("Sum", {from}, to);
  }

  void Requantize(const std::string& tensor, std::string from, const std::string& to) {
    const GridNames& grid = grids_.at(tensor);
    const auto then = [&](const char* op, const char* suffix, Names operands = {}) {
      operands.insert(operands.begin(), from);
      from = Emit(op, std::move(operands), fresh_(tensor + suffix));
    };
    if (unfusable_.contains(tensor)) from = Hide(from, fresh_(tensor + "/kept_float"));
    if (!grid.half.empty()) {  // QuantizeLinear would round ties to even.
      then("Div", "/steps", {grid.scale});
      then("Add", "/raised", {grid.half});
      then("Floor", "/whole");
      then("Mul", "/rounded", {grid.scale});
    }
    if (!grid.low.empty()) then("Clip", "/clipped", {grid.low, grid.high});
    then("QuantizeLinear", "/integers", {grid.scale, grid.zero_point});
    Emit("DequantizeLinear", {from, grid.scale, grid.zero_point}, to);
  }

  Model model_;
  const Structure& structure_;
  const Plan& plan_;
  bool keeps_signs_;
  NameSource fresh_;
  std::vector<Node> nodes_;
  std::map<std::string, GridNames> grids_;
  std::set<std::string> unfusable_;
  std::map<std::string, Node> replacements_;  // By the name of the node that each replaces.
};

}  // namespace

Model ToQdq(const Model& model, const Structure& structure, const Plan& plan,
            const Parameters& parameters, bool keeps_signs) {
  return QdqWriter(model, structure, plan, keeps_signs).Write(parameters);
}

Model WithIntegerPorts(Model model) {
  std::vector<Node> nodes = model.graph.nodes();
  const auto retype = [&](Port& port, const Node& node) {
    port.type = model.constants.at(node.inputs[2]).type();
  };
  for (Port& input : model.inputs) {
    // Only the nodes that round it stand between an input and its Q.
    const Node* node = model.SoleConsumer(input.name);
    while (node && !node->Is("QuantizeLinear") && node->outputs[0].starts_with(input.name + "/")) {
      node = model.SoleConsumer(node->outputs[0]);
    }
    if (!node || !node->Is("QuantizeLinear")) continue;
    retype(input, *node);
    nodes[model.graph.IndexOf(*model.SoleConsumer(node->outputs[0]))].inputs[0] = input.name;
  }
  NameSource fresh(model);
  for (Port& output : model.outputs) {
    const Node* node = model.graph.Producer(output.name);
    if (!node || !node->Is("DequantizeLinear") || node->inputs.size() < 3 ||
        !std::ranges::all_of(model.graph.Consumers(output.name),
                             [](const Node* n) { return n->captures.empty(); })) {
      continue;
    }
    retype(output, *node);
    const std::string integers = node->inputs[0], values = fresh(output.name + "/dequantized");
    for (Node& each : nodes) {
      for (Names* names : {&each.inputs, &each.outputs}) {
        std::ranges::replace(*names, output.name, values);
        std::ranges::replace(*names, integers, output.name);
      }
    }
  }
  model.SetNodes(std::move(nodes));
  return model;
}

}  // namespace quantplan
