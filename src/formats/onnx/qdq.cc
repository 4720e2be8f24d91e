// Before:  x -> Conv(w, b) -> y
// After:   x -> Q -> DQ -> Conv(DQ(w), DQ(b)) -> Q -> DQ -> y
//
// Weights for storage only are Mul(Cast(w), scale) instead, of which a runtime makes a float
// constant. A value narrower than its type, such as a 3-bit activation in a uint8, is clipped
// before its Q.
#include "src/formats/onnx/qdq.h"

#include <algorithm>
#include <bit>

#include "src/formats/onnx/packing.h"
#include "src/formats/onnx/short_names.h"

namespace quantplan {
namespace {

class QdqPrinter {
 public:
  explicit QdqPrinter(const QuantizedGraph& graph)
      : graph_(graph), model_(graph.model), fresh_(graph.model) {}

  Model Print() {
    for (const QuantizedTensor& tensor : graph_.tensors) {
      if (tensor.kind == QuantizedTensor::kActivation) {
        AddActivation(tensor);
      } else if (tensor.access == QuantizedTensor::Access::kLookedUp) {
        AddTable(tensor);
      } else if (tensor.access == QuantizedTensor::Access::kStorageOnly) {
        AddStorageOnly(tensor);
      } else if (tensor.access != QuantizedTensor::Access::kFolded) {
        AddConstant(tensor);
      }
    }
    for (const auto& [product, factors] : products_)
      Emit("Mul", {scales_.at(factors[0]), grids_.at(factors[1]).scale}, product);
    for (const Port& input : model_.inputs) {
      if (!grids_.contains(input.name)) continue;
      rounded_inputs_[input.name] = fresh_(input.name + "/dequantized");
      Requantize(input.name, input.name, rounded_inputs_[input.name], false);
    }
    for (const QuantizedOperator& op : graph_.operators) AddOperator(op);
    model_.SetNodes(std::move(nodes_));
    return std::move(model_);
  }

  // The widths of the printed model's int8 constants that a file should hold packed.
  [[nodiscard]] const std::map<std::string, int>& packed() const { return packed_; }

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

  std::string Integers(const QuantizedTensor& tensor) {
    const std::string name = Constant(tensor.name + "/integers", tensor.codes);
    if (tensor.packed) packed_[name] = tensor.format.bits;
    return name;
  }

  // Repeats each block's scale along an axis of `length` elements.
  std::string Spread(const std::string& scales, int64_t axis, int64_t length, int64_t block) {
    const auto number = [&](int64_t value) {
      return Emit("Constant", {}, fresh_(scales + "/number"), {{"value_int", value}});
    };
    const Names bounds = {number(0), number(length), number(1)};
    const std::string positions = Emit("Range", bounds, fresh_(scales + "/positions"));
    const std::string blocks = Emit("Div", {positions, number(block)}, fresh_(scales + "/blocks"));
    return Emit("Gather", {scales, blocks}, fresh_(scales + "/spread"), {{"axis", axis}});
  }

  std::string AsFloats(const std::string& values) {
    return Emit("Cast", {values}, fresh_(values + "/floats"),
                {{"to", static_cast<int64_t>(Type::kFloat)}});
  }

  // The runtime widens 16-bit scales as it loads the file, so its kernels are those of float32.
  std::string Scales(const QuantizedTensor& tensor, const Tensor& values) {
    const std::string stored = Constant(tensor.name + "/scale", values.Cast(tensor.scale_type));
    return tensor.scale_type == Type::kFloat ? stored : AsFloats(stored);
  }

  void AddStorageOnly(const QuantizedTensor& weight) {
    const Shape& shape = weight.codes.shape();
    const int64_t block = weight.format.block_size;
    Tensor values = weight.shaped_scales;
    if (block == 0 && weight.scales.size() > 1) {
      Shape by_channel(shape.size() - weight.axis, 1);
      by_channel[0] = shape[weight.axis];
      values = Tensor::Floats(by_channel, weight.scales);
    }
    std::string scales = Scales(weight, values);
    if (block > 0) scales = Spread(scales, weight.axis, shape[weight.axis], block);
    model_.constants.erase(weight.name);
    Emit("Mul", {AsFloats(Integers(weight)), scales}, weight.name);
  }

  // Gather does not take 4-bit integers, so those need an operator of the runtime's own.
  Node BlockLookup(const Node& gather, const std::string& integers, const std::string& scales,
                   int64_t axis, int64_t block) {
    Node lookup{"GatherBlockQuantized",
                {integers, gather.inputs[1], scales},
                gather.outputs,
                {{"gather_axis", axis}, {"quantize_axis", 1 - axis}, {"block_size", block}},
                gather.name,
                "com.microsoft"};
    model_.opsets.emplace(lookup.domain, 1);
    return lookup;
  }

  // Where a layer's kernel takes the integers of a tied table, the table's other readers would have
  // all of it dequantized in every run. So they look up the integers too.
  void AddTiedLookup(const QuantizedTensor& table, const Node& gather, const Names& constants) {
    const std::string &indices = gather.inputs[1], &rows = gather.outputs[0];
    const int64_t axis = (gather.Int("axis", 0) + 2) % 2;
    if (table.type() == Type::kInt4) {
      // The runtime keeps shared constants out of MatMulNBits, but not copies that it has folded.
      const auto copy = [&](const std::string& name) {
        return Emit("Transpose", {name}, fresh_(name + "/copy"), {{"perm", Ints{0, 1}}});
      };
      lookups_[gather.name] = BlockLookup(gather, copy(constants[0]), copy(constants[1]), axis,
                                          table.format.block_size);
      return;
    }
    const auto look_up = [&](const std::string& from, int64_t along) {
      return Emit("Gather", {from, indices}, fresh_(rows + "/looked_up"), {{"axis", along}});
    };
    std::string codes = AsFloats(look_up(constants[0], axis));
    if (table.zero_point != 0) {
      const Tensor zero = Tensor::Scalar(static_cast<float>(table.zero_point));
      codes = Emit("Sub", {codes, Constant(rows + "/zero", zero)}, fresh_(rows + "/centred"));
    }
    std::string scales = look_up(constants[1], 0);
    if (axis == 0) {
      const std::string last = Constant(rows + "/last", Tensor::Int64s({-1}));
      scales = Emit("Unsqueeze", {scales, last}, fresh_(rows + "/scales"));
    }
    lookups_[gather.name] = {"Mul", {codes, scales}, {rows}, {}, gather.name};
  }

  void AddTable(const QuantizedTensor& table) {
    const Shape& shape = table.codes.shape();
    const std::string integers = Integers(table);
    const std::string scales = Scales(
        table, Tensor::Floats({shape[0], std::ssize(table.scales) / shape[0]}, table.scales));
    const int64_t whole_row =
        std::max<int64_t>(kLeastLookupBlock, std::bit_ceil(static_cast<uint64_t>(shape[1])));
    const int64_t block = table.format.block_size > 0 ? table.format.block_size : whole_row;
    for (const Node* gather : model_.graph.Consumers(table.name)) {
      const std::string &indices = gather->inputs[1], &rows = gather->outputs[0];
      Node& lookup = lookups_.emplace(gather->name, *gather).first->second;
      if (table.type() == Type::kInt4) {
        lookup = BlockLookup(*gather, integers, scales, 0, block);
        continue;
      }
      lookup.inputs = {Emit("Gather", {integers, indices}, fresh_(rows + "/codes")),
                       Emit("Gather", {scales, indices}, fresh_(rows + "/scales"))};
      if (graph_.writer == 1) {
        lookup.op = "DequantizeLinear";
        lookup.attributes = {{"axis", int64_t{-1}}, {"block_size", block}};
        continue;
      }
      lookup.op = "Mul";
      lookup.attributes.clear();
      lookup.inputs[0] = AsFloats(lookup.inputs[0]);
      if (block < shape[1]) lookup.inputs[1] = Spread(lookup.inputs[1], -1, shape[1], block);
    }
  }

  void AddConstant(const QuantizedTensor& tensor) {
    Names inputs = {Integers(tensor)};
    if (tensor.scale_factors.empty()) {
      inputs.push_back(Scales(tensor, tensor.shaped_scales));
    } else {
      inputs.push_back(fresh_(tensor.name + "/scale"));
      products_[inputs[1]] = tensor.scale_factors;
    }
    scales_[tensor.name] = inputs[1];
    for (const Node* reader : model_.graph.Consumers(tensor.name)) {
      if (tensor.is_tied && reader->Is("Gather")) AddTiedLookup(tensor, *reader, inputs);
    }
    if (tensor.needs_zero_points) {
      const std::vector zeros(tensor.scales.size(), tensor.zero_point);
      inputs.push_back(
          Constant(tensor.name + "/zero_point",
                   Tensor::Integers(tensor.type(), tensor.shaped_scales.shape(), zeros)));
    }
    std::map<std::string, Attribute> attributes = {{"axis", int64_t{tensor.axis}}};
    if (tensor.format.block_size > 0) attributes["block_size"] = tensor.format.block_size;
    model_.constants.erase(tensor.name);
    const bool hidden = tensor.access == QuantizedTensor::Access::kUnfused;
    const std::string output = hidden ? fresh_(tensor.name + "/dequantized") : tensor.name;
    Emit("DequantizeLinear", inputs, output, attributes);
    if (hidden) Hide(output, tensor.name);
  }

  // A grid's first tensor makes the constants that the others share.
  void AddActivation(const QuantizedTensor& tensor) {
    const std::string& name = tensor.name;
    if (tensor.grid != name) {
      const GridNames& shared = grids_.at(tensor.grid);
      grids_[name] = tensor.rounded ? shared : GridNames{shared.scale, shared.zero_point};
      return;
    }
    const Quantizer quantizer{tensor.integers, tensor.scales[0], tensor.zero_point};
    GridNames& names = grids_[name];
    names.scale = Constant(name + "/scale", tensor.shaped_scales);
    names.zero_point = Constant(name + "/zero_point",
                                Tensor::Integers(tensor.type(), {}, {&tensor.zero_point, 1}));
    if (tensor.format.bits < BitsOf(tensor.type())) {
      names.low =
          Constant(name + "/low", Tensor::Scalar(quantizer.Dequantize(tensor.integers.low())));
      names.high =
          Constant(name + "/high", Tensor::Scalar(quantizer.Dequantize(tensor.integers.high())));
    }
    if (tensor.integers.rounding == Rounding::kHalfUp)
      names.half = Constant(name + "/half", Tensor::Scalar(0.5));
  }

  void AddOperator(const QuantizedOperator& op) {
    Node node = lookups_.contains(op.node.name) ? lookups_.at(op.node.name) : op.node;
    // The runtime would make a MatMul and its Add one Gemm, which a float bias keeps in float.
    if (op.stands_alone) node.op = "Sum";
    for (std::string& input : node.inputs) {
      if (rounded_inputs_.contains(input)) input = rounded_inputs_[input];
    }
    const Names outputs = node.outputs;
    for (std::string& output : node.outputs) {
      if (grids_.contains(output)) output = fresh_(output + "/exact");
    }
    nodes_.push_back(node);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (grids_.contains(outputs[i]))
        Requantize(outputs[i], node.outputs[i], outputs[i], op.in_float);
    }
  }

  // The first writer keeps a pattern from the runtime behind a sum of one term.
  std::string Hide(const std::string& from, const std::string& to) {
    return Emit("Sum", {from}, to);
  }

  // ONNX Runtime fuses a layer that stands between a DQ and a Q into an integer kernel. Unasked, it
  // then quantizes float weights and biases. So a layer `in_float` rounds its own result, and is
  // not followed by a Q.
  void Requantize(const std::string& tensor, std::string from, const std::string& to,
                  bool in_float) {
    const GridNames& grid = grids_.at(tensor);
    const auto then = [&](const char* op, const char* suffix, Names operands = {}) {
      operands.insert(operands.begin(), from);
      from = Emit(op, std::move(operands), fresh_(tensor + suffix));
    };
    if (in_float && graph_.writer == 1) from = Hide(from, fresh_(tensor + "/kept_float"));
    if (!grid.half.empty()) {  // QuantizeLinear would round ties to even.
      then("Div", "/steps", {grid.scale});
      then("Add", "/raised", {grid.half});
      then("Floor", "/whole");
      then("Mul", "/rounded", {grid.scale});
    } else if (in_float && graph_.writer > 1) {
      then("Div", "/steps", {grid.scale});
      then("Round", "/whole");
      then("Mul", "/rounded", {grid.scale});
    }
    if (!grid.low.empty()) then("Clip", "/clipped", {grid.low, grid.high});
    then("QuantizeLinear", "/integers", {grid.scale, grid.zero_point});
    Emit("DequantizeLinear", {from, grid.scale, grid.zero_point}, to);
  }

  const QuantizedGraph& graph_;
  Model model_;
  NameSource fresh_;
  std::vector<Node> nodes_;
  std::map<std::string, GridNames> grids_;
  std::map<std::string, std::string> rounded_inputs_;
  std::map<std::string, Node> lookups_;        // By the name of the node that each replaces.
  std::map<std::string, std::string> scales_;  // Of each constant.
  std::map<std::string, Names> products_;      // The biases' scales, with their factors.
  std::map<std::string, int> packed_;
};

Model Print(QdqPrinter& printer, const Structure& structure, const Plan& plan) {
  Model quantized = printer.Print();
  if (!plan.converters.empty()) SplitIntoTiles(structure, plan, quantized);
  quantized.written_opset = plan.onnx.opset;
  return quantized;
}

}  // namespace

Model ToQdq(const Model& model, const Structure& structure, const Plan& plan,
            const Parameters& parameters, WeightSigns signs) {
  const QuantizedGraph graph = PlaceQuantizers(model, structure, plan, parameters, signs);
  QdqPrinter printer(graph);
  return Print(printer, structure, plan);
}

Model ToLoadedQdq(const Model& model, const Structure& structure, const Plan& plan,
                  const Parameters& parameters, WeightSigns signs) {
  QuantizedGraph graph = PlaceQuantizers(model, structure, plan, parameters, signs);
  for (QuantizedTensor& tensor : graph.tensors) {
    if (tensor.access != QuantizedTensor::Access::kStorageOnly) continue;
    const Weight& weight = *std::ranges::find(structure.weights, tensor.name, &Weight::name);
    graph.model.constants[tensor.name] =
        DequantizedWeight(weight, tensor.format, tensor.codes, tensor.scales);
    tensor.access = QuantizedTensor::Access::kFolded;
    tensor.codes = {};
  }
  QdqPrinter printer(graph);
  return Print(printer, structure, plan);
}

Model ToCompactQdq(const Model& model, const Structure& structure, const Plan& plan,
                   const Parameters& parameters, WeightSigns signs, bool integer_ports) {
  const QuantizedGraph graph = PlaceQuantizers(model, structure, plan, parameters, signs);
  QdqPrinter printer(graph);
  Model quantized = Print(printer, structure, plan);
  if (integer_ports) quantized = WithIntegerPorts(std::move(quantized));
  if (plan.onnx.writer == 1) return quantized;
  PackConstants(printer.packed(), quantized);
  ShortenNewNames(model, quantized);
  return quantized;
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
