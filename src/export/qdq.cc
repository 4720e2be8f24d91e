// Before:  x -> Conv(w, b) -> y
// After:   x -> Q -> DQ -> Conv(DQ(w), DQ(b)) -> Q -> DQ -> y
//
// A value narrower than its type, such as a 3-bit activation in a uint8, is clipped before its Q.
#include "src/export/export.h"

namespace quantplan {
namespace {

class QdqWriter {
 public:
  QdqWriter(const Model& model, const Structure& structure, const Plan& plan)
      : model_(model), structure_(structure), plan_(plan), fresh_(model) {}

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
    return std::move(model_);
  }

 private:
  // The names of a grid's constants. The bounds are for a tensor that needs clipping.
  struct GridNames {
    std::string scale, zero_point, low, high;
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

  void Dequantize(const std::string& name, const Tensor& codes, const std::vector<float>& scales,
                  int axis, bool zero_points = false) {
    const Shape shape = scales.size() == 1 ? Shape{} : Shape{std::ssize(scales)};
    Names inputs = {Constant(name + "/integers", codes),
                    Constant(name + "/scale", Tensor::Floats(shape, scales))};
    if (zero_points) inputs.push_back(Constant(name + "/zero_point", Tensor(codes.type(), shape)));
    model_.constants.erase(name);
    Emit("DequantizeLinear", inputs, name, {{"axis", int64_t{axis}}});
  }

  void AddWeight(const Weight& weight, const WeightPlan& planned, const Parameters& parameters) {
    if (planned.is_float()) return;
    const Type type = planned.bits <= 4   ? Type::kInt4
                      : planned.bits <= 8 ? Type::kInt8
                                          : Type::kInt16;
    Dequantize(weight.name,
               Tensor::Integers(type, weight.shape, parameters.weights.at(weight.name)),
               planned.scales, weight.axis,
               structure_.layers[weight.layers[0]].NeedsZeroPoints(planned.bits));
  }

  void AddBias(const Layer& layer, const Parameters& parameters) {
    if (plan_.weights[layer.weight].is_float()) after_float_weights_.insert(layer.output);
    if (layer.bias.empty()) return;
    const Tensor& bias = model_.constants[layer.bias] = parameters.biases.at(layer.bias);
    if (bias.type() == Type::kInt32) Dequantize(layer.bias, bias, BiasScales(layer, plan_), 0);
  }

  void AddGrid(const Grid& grid, const GridPlan& planned) {
    if (planned.is_float()) return;
    const Quantizer& quantizer = planned.quantizer;
    const Format& format = quantizer.format;
    const std::string& first = grid.tensors[0];
    const Type type = format.bits <= 8 ? (format.is_signed ? Type::kInt8 : Type::kUint8)
                                       : (format.is_signed ? Type::kInt16 : Type::kUint16);
    const GridNames names{
        Constant(first + "/scale", Tensor::Scalar(quantizer.scale)),
        Constant(first + "/zero_point", Tensor::Integers(type, {}, {&quantizer.zero_point, 1}))};
    for (const std::string& tensor : grid.tensors) grids_[tensor] = names;
    if (format.bits == BitsOf(type)) return;
    grids_[first].low =
        Constant(first + "/low", Tensor::Scalar(quantizer.Dequantize(format.low())));
    grids_[first].high =
        Constant(first + "/high", Tensor::Scalar(quantizer.Dequantize(format.high())));
  }

  void Requantize(const std::string& tensor, std::string from, const std::string& to) {
    const GridNames& grid = grids_.at(tensor);
    // ONNX Runtime quantizes the float weights of a layer that stands between a DQ and a Q,
    // unasked. A sum of one term hides the pattern.
    if (after_float_weights_.contains(tensor))
      from = Emit("Sum", {from}, fresh_(tensor + "/kept_float"));
    if (!grid.low.empty())
      from = Emit("Clip", {from, grid.low, grid.high}, fresh_(tensor + "/clipped"));
    from =
        Emit("QuantizeLinear", {from, grid.scale, grid.zero_point}, fresh_(tensor + "/integers"));
    Emit("DequantizeLinear", {from, grid.scale, grid.zero_point}, to);
  }

  Model model_;
  const Structure& structure_;
  const Plan& plan_;
  NameSource fresh_;
  std::vector<Node> nodes_;
  std::map<std::string, GridNames> grids_;
  std::set<std::string> after_float_weights_;
};

}  // namespace

Model ToQdq(const Model& model, const Structure& structure, const Plan& plan,
            const Parameters& parameters) {
  return QdqWriter(model, structure, plan).Write(parameters);
}

}  // namespace quantplan
