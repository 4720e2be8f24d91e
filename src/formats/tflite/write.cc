// Gives the blueprint's tensors their types and scales.
//
// A kernel needs all its tensors at one width, and a plan may mix them. So each operator runs at
// the widest of its tensors, with conversions around it that lose nothing: an 8-bit grid lies on
// the 16-bit one with 1/128 of its scale, and both lie in float. The result is then rounded to its
// own grid, as in the simulation.
#include <algorithm>
#include <cmath>
#include <optional>
#include <sstream>

#include "src/base/errors.h"
#include "src/export/parameters.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/kernels.h"
#include "src/formats/tflite/passes.h"

namespace quantplan::tflite {
namespace {

constexpr uint8_t kQuantizeOptions = 89;  // Empty tables, which the schema leaves out.
constexpr uint8_t kDequantizeOptions = 38;

struct Encoding {
  int bits = kFloatBits;
  float scale = 0;
  int32_t zero_point = 0;

  auto operator<=>(const Encoding&) const = default;

  [[nodiscard]] Encoding Widened(int to_bits) const {
    if (to_bits == kFloatBits) return {};
    return to_bits == bits ? *this : Encoding{to_bits, scale / 128};
  }
  [[nodiscard]] Quantizer quantizer() const {
    return {{.bits = bits, .rounding = Rounding::kHalfAwayFromZero}, scale, zero_point};
  }
};

constexpr Encoding kUnitRange = {16, 0x1p-15F};

void SetScales(Variable& tensor, const std::vector<float>& scales, int zero_point = 0,
               int axis = 0) {
  tensor.quantization = std::make_unique<schema::QuantizationT>();
  tensor.quantization->scales = scales;
  tensor.quantization->zero_points.assign(scales.size(), zero_point);
  tensor.quantization->axis = scales.size() > 1 ? axis : 0;
}

void Encode(Variable& tensor, const Encoding& encoding) {
  tensor.quantization.reset();
  tensor.type = encoding.bits == 8    ? Element::INT8
                : encoding.bits == 16 ? Element::INT16
                                      : Element::FLOAT32;
  if (encoding.bits != kFloatBits) SetScales(tensor, {encoding.scale}, encoding.zero_point);
}

class Writer {
 public:
  Writer(const Blueprint& blueprint, const Model& model, const Structure& structure,
         const Plan& plan, const Parameters& parameters)
      : blueprint_(blueprint),
        model_(model),
        structure_(structure),
        plan_(plan),
        parameters_(parameters) {}

  Subgraph Run() && {
    EncodeTensors();
    std::map<std::string, int> by_node;
    for (int op = 0; const Names& nodes : blueprint_.links.nodes) by_node[nodes[0]] = op++;
    for (const Step& step : structure_.steps) {
      if (!by_node.contains(step.nodes[0])) continue;
      const int index = by_node.at(step.nodes[0]);
      const Op code = source_.operators[index].code;
      if (code == Op::QUANTIZE || code == Op::DEQUANTIZE) {
        AddPlannedConversion(source_.operators[index]);
      } else {
        AddOperator(index, step);
      }
    }
    Prune(graph_);
    NameTensors(graph_);
    for (Operator& op : graph_.operators) op.version = VersionOf(op, graph_);
    return std::move(graph_);
  }

 private:
  void EncodeTensors() {
    graph_.operators.clear();
    std::map<std::string, Encoding> by_name;
    for (size_t g = 0; g < plan_.grids.size(); ++g) {
      const GridPlan& planned = plan_.grids[g];
      if (planned.is_float()) continue;
      const std::string& name = structure_.grids[g].tensors[0];
      const Quantizer& quantizer = planned.quantizer;
      if (!quantizer.integers.is_signed ||
          (planned.format.bits != 8 && (planned.format.bits != 16 || quantizer.zero_point != 0))) {
        throw InputError(
            "TFLite cannot hold {}: its activations are int8, or int16 with no zero point", name);
      }
      by_name[name] = {planned.format.bits, quantizer.scale, quantizer.zero_point};
    }
    for (int t = 0; const int first : blueprint_.placement.grid_of) {
      encodings_.push_back(first == kAbsent ? Encoding{} : by_name[blueprint_.links.values[first]]);
      if (graph_.tensors[t].is_float()) Encode(graph_.tensors[t], encodings_[t]);
      ++t;
    }
    // Where a conversion to an output has nothing to do, the output is written directly.
    const Flow flow(source_);
    for (const int t : source_.outputs) {
      if (flow.writer[t] == kAbsent) continue;
      const Operator& op = source_.operators[flow.writer[t]];
      const bool converts = op.code == Op::QUANTIZE || op.code == Op::DEQUANTIZE;
      if (converts && encodings_[op.inputs[0]] == encodings_[t]) same_as_[op.inputs[0]] = t;
    }
  }

  [[nodiscard]] int Stored(int t) const { return same_as_.contains(t) ? same_as_.at(t) : t; }

  void Convert(int from, int to) {
    const bool to_float = graph_.tensors[to].is_float();
    Operator& op = graph_.operators.emplace_back(
        MakeOperator(to_float ? Op::DEQUANTIZE : Op::QUANTIZE, {from}, to));
    op.options.type =
        static_cast<schema::Options>(to_float ? kDequantizeOptions : kQuantizeOptions);
  }

  int AddForm(int t, const Encoding& encoding) {
    const int form = AddLike(
        graph_, t, encoding.bits == kFloatBits ? "/float" : std::format("/int{}", encoding.bits));
    Encode(graph_.tensors[form], encoding);
    return form;
  }

  void Fill(int t, const Tensor& values, const Encoding& encoding) {
    std::vector<int32_t> codes;
    for (const float value : encoding.bits == kFloatBits ? std::span<float>{} : values.floats())
      codes.push_back(encoding.quantizer().Quantize(value));
    Variable& tensor = graph_.tensors[t];
    tensor.data =
        tensor.is_float() ? values : Tensor::Integers(TypeOf(tensor.type), values.shape(), codes);
  }

  // A tensor's values, as they were rounded, in an encoding that may be wider.
  int Form(int t, const Encoding& encoding) {
    if (encoding == encodings_[t]) return Stored(t);
    const auto [entry, is_new] = forms_.try_emplace({t, encoding});
    if (!is_new) return entry->second;
    const int form = entry->second = AddForm(t, encoding);
    if (rounded_constants_.contains(t)) {
      Fill(form, rounded_constants_.at(t), encoding);
    } else {
      Convert(Stored(t), form);
    }
    return form;
  }

  void AddPlannedConversion(const Operator& op) {
    const int from = op.inputs[0];
    const int to = op.outputs[0];
    if (source_.tensors[from].is_constant()) {
      const Tensor& values = rounded_constants_[to] = source_.tensors[from].data.Clone();
      if (encodings_[to].bits != kFloatBits) encodings_[to].quantizer().Snap(values.floats());
      Fill(to, values, encodings_[to]);
    } else if (encodings_[from] != encodings_[to]) {
      Convert(Stored(from), to);
    } else if (Stored(from) != to) {
      same_as_[to] = Stored(from);
    }
  }

  [[nodiscard]] int KernelBits(const Operator& op, const Kernel& kernel, const Step& step) const {
    const Encoding& result = encodings_[op.outputs[0]];
    int bits = kernel.rule == GridRule::kReads ? 8 : result.bits;
    for (const int i : kernel.Operands(op)) bits = std::max(bits, encodings_[op.inputs[i]].bits);
    if (step.layer != kNone && plan_.weights[structure_.layers[step.layer].weight].is_float())
      return kFloatBits;
    if (bits > kernel.WidestIn(blueprint_.options.runtime)) return kFloatBits;
    if (bits != kFloatBits && (op.code == Op::ADD || op.code == Op::SUB)) {
      // The kernel aborts unless it can scale its sum down, from 20 or 15 bits of headroom.
      const float limit = std::ldexp(result.Widened(bits).scale, bits == 8 ? 19 : 14);
      for (const int t : op.inputs) {
        if (encodings_[t].Widened(bits).scale >= limit) return kFloatBits;
      }
    }
    return bits;
  }

  void AddOperator(int index, const Step& step) {
    Operator op = source_.operators[index];
    const Kernel* kernel = blueprint_.placement.on_integers[index] ? FindKernel(op.code) : nullptr;
    const int bits = kernel ? KernelBits(op, *kernel, step) : kFloatBits;
    if (step.layer != kNone) AddBias(op, structure_.layers[step.layer], bits);
    const std::vector<int> operands = kernel ? kernel->Operands(op) : std::vector<int>{};
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      int& t = op.inputs[i];
      if (const std::optional<size_t> weight = WeightAt(index, i)) {
        t = AddWeights(t, *weight, op.code, bits);
      } else {
        t = std::ranges::count(operands, i) > 0 ? Form(t, encodings_[t].Widened(bits)) : Stored(t);
      }
    }
    if (bits == 16 && op.code == Op::ADD) op.Edit<schema::AddT>().power_of_two_int16 = false;
    if (bits == 16 && op.code == Op::SUB) op.Edit<schema::SubT>().power_of_two_int16 = false;

    std::vector<std::pair<int, int>> conversions;
    for (int& t : op.outputs) {
      Encoding natural =
          kernel && kernel->rule == GridRule::kReads ? Encoding{} : encodings_[t].Widened(bits);
      if (bits != kFloatBits && !kernel->fixed.name.empty()) {
        natural =
            bits == 8 ? Encoding{8, kernel->fixed.scale, kernel->fixed.zero_point} : kUnitRange;
      }
      t = natural == encodings_[t] ? Stored(t)
                                   : conversions.emplace_back(AddForm(t, natural), Stored(t)).first;
    }
    if (bits == 16 && op.code == Op::HARD_SWISH) op = SpellOutHardSwish(op);
    graph_.operators.push_back(std::move(op));
    for (const auto& [from, to] : conversions) Convert(from, to);
  }

  // No runtime has it for 16 bits. It is x * clamp(x / 6 + 1/2, 0, 1), where a fused RELU clamps
  // at 0 and the end of the grid at 1. Returns the last product.
  Operator SpellOutHardSwish(const Operator& op) {
    const int x = op.inputs[0];
    const auto number = [&](float value) {
      const int t = AddConstant(graph_, graph_.tensors[x].name + "/gate",
                                Tensor::Integers(Type::kInt16, {}, std::vector{1 << 14}));
      SetScales(graph_.tensors[t], {value / (1 << 14)});
      return t;
    };
    const int sixth = AddForm(x, {16, graph_.tensors[x].quantization->scales[0] / 6});
    const int gate = AddForm(x, kUnitRange);
    graph_.operators.push_back(MakeOperator(Op::MUL, {x, number(1.0F / 6)}, sixth));
    graph_.operators.push_back(MakeOperator(Op::ADD, {sixth, number(0.5)}, gate));
    auto& sum = graph_.operators.back().Edit<schema::AddT>();
    sum.fused = Fused::RELU;
    sum.power_of_two_int16 = false;
    return MakeOperator(Op::MUL, {x, gate}, op.outputs[0]);
  }

  [[nodiscard]] std::optional<size_t> WeightAt(int op, int input) const {
    const auto name = blueprint_.links.parameters.find({op, input});
    if (name == blueprint_.links.parameters.end()) return std::nullopt;
    const auto weight = std::ranges::find(structure_.weights, name->second, &Weight::name);
    if (weight == structure_.weights.end()) return std::nullopt;
    return weight - structure_.weights.begin();
  }

  int AddWeights(int original, size_t w, Op code, int bits) {
    const Weight& weight = structure_.weights[w];
    const WeightPlan& planned = plan_.weights[w];
    // Should a target allow 4-bit weights where no kernel reads them, they take 8 bits.
    const bool packed = planned.format.bits <= 4 && bits != 16 && code != Op::TRANSPOSE_CONV;
    const auto [entry, is_new] = weights_.try_emplace({w, packed, bits == kFloatBits});
    if (!is_new) return entry->second;

    const std::optional<LayerForm> form = LayerFormOf(code);
    const Ints order = form ? Inverse(form->order) : Ints{0, 1};
    if (planned.is_float())
      return entry->second = AddConstant(graph_, weight.name,
                                         Permuted(model_.constants.at(weight.name), order));
    if (planned.format.bits > 8)
      throw InputError("TFLite cannot hold {}: its weights have at most 8 bits", weight.name);

    const Tensor codes = Permuted(
        Tensor::Integers(Type::kInt32, weight.shape, parameters_.weights.at(weight.name)), order);
    const int integers = AddConstant(
        graph_, weight.name,
        Tensor::Integers(packed ? Type::kInt4 : Type::kInt8, codes.shape(), codes.As<int32_t>()));
    SetScales(graph_.tensors[integers], planned.scales, 0, form ? form->axis : 0);
    if (bits != kFloatBits) return entry->second = integers;
    Convert(integers, entry->second = AddForm(original, {}));
    return entry->second;
  }

  void AddBias(Operator& op, const Layer& layer, int bits) {
    const Tensor& planned = parameters_.biases.at(layer.bias);
    const Tensor values = planned.Cast(Type::kDouble).Clone();
    const std::vector<float> planned_scales =
        planned.type() == Type::kFloat ? std::vector{1.0F} : BiasScales(layer, plan_);
    for (size_t c = 0; double& value : values.As<double>())
      value *= planned_scales[c++ % planned_scales.size()];

    const LayerForm form = *LayerFormOf(op.code);
    Variable& bias = graph_.tensors[op.inputs[form.bias]];
    if (bits == kFloatBits) return SetData(bias, values.Cast(Type::kFloat));
    std::vector<float> scales = plan_.weights[layer.weight].scales;
    for (float& scale : scales) scale *= encodings_[op.inputs[form.input]].Widened(bits).scale;
    for (size_t c = 0; double& value : values.As<double>())
      value = std::round(value / scales[c++ % scales.size()]);
    SetData(bias, values.Cast(bits == 8 ? Type::kInt32 : Type::kInt64));
    SetScales(bias, scales);
  }

  const Blueprint& blueprint_;
  const Subgraph& source_ = blueprint_.file.graphs[0];
  const Model& model_;
  const Structure& structure_;
  const Plan& plan_;
  const Parameters& parameters_;

  Subgraph graph_ = source_;
  std::vector<Encoding> encodings_;  // Of the source's tensors.
  std::map<int, int> same_as_;
  std::map<std::pair<int, Encoding>, int> forms_;
  std::map<int, Tensor> rounded_constants_;
  std::map<std::tuple<size_t, bool, bool>, int> weights_;
};

void RaiseRuntimeVersion(File& file) {
  for (auto& [name, text] : file.metadata) {
    if (name != "min_runtime_version") continue;
    std::pair had(0, 0);
    const std::pair needed(2, RuntimeFor(file.graphs[0]));
    char dot = 0;
    std::istringstream(text) >> had.first >> dot >> had.second;
    if (had >= needed) continue;
    text = std::format("2.{}.0", needed.second);
    text.resize(16);  // The field is padded with zeros.
  }
}

}  // namespace

std::string Write(const Blueprint& blueprint, const Model& model, const Structure& structure,
                  const Plan& plan, const Parameters& parameters) {
  File file = blueprint.file;
  file.graphs[0] = Writer(blueprint, model, structure, plan, parameters).Run();
  RaiseRuntimeVersion(file);
  return SerializeFile(file);
}

}  // namespace quantplan::tflite
