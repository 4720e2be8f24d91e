// Prints a QuantizedGraph as a .tflite file. The blueprint says how each operator is spelt, and the
// graph gives every type, scale and integer, and the width that each kernel runs at.
//
// A kernel needs all its tensors at that one width, and a plan may mix them. So there are
// conversions around it, and its result is then rounded to its own grid.
#include <algorithm>
#include <cmath>
#include <optional>
#include <sstream>

#include "src/base/errors.h"
#include "src/export/quantized_graph.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/encoding.h"
#include "src/formats/tflite/kernels.h"
#include "src/formats/tflite/passes.h"

namespace quantplan::tflite {
namespace {

constexpr uint8_t kQuantizeOptions = 89;  // Empty tables, which the schema leaves out.
constexpr uint8_t kDequantizeOptions = 38;

class Writer {
 public:
  Writer(const Blueprint& blueprint, const QuantizedGraph& quantized)
      : blueprint_(blueprint), quantized_(quantized) {
    for (const QuantizedTensor& tensor : quantized.tensors) by_name_[tensor.name] = &tensor;
  }

  Subgraph Run() && {
    EncodeTensors();
    std::map<std::string, int> by_node;
    for (int op = 0; const Names& nodes : blueprint_.links.nodes) by_node[nodes[0]] = op++;
    for (const QuantizedOperator& op : quantized_.operators) {
      if (!by_node.contains(op.node.name)) continue;
      const int index = by_node.at(op.node.name);
      if (blueprint_.placement.operators[index].origin == kNone) {
        AddPlannedConversion(source_.operators[index]);
      } else {
        AddOperator(index, op.kernel_bits);
      }
    }
    SpellOutMissingKernels(graph_, blueprint_.options.runtime);
    Prune(graph_);
    NameTensors(graph_);
    for (Operator& op : graph_.operators) op.version = VersionOf(op, graph_);
    return std::move(graph_);
  }

 private:
  // Null for one that stays float.
  [[nodiscard]] const QuantizedTensor* Find(const std::string& name) const {
    return by_name_.contains(name) ? by_name_.at(name) : nullptr;
  }

  [[nodiscard]] Encoding PlannedEncoding(const std::string& activation) const {
    const QuantizedTensor* tensor = Find(activation);
    if (!tensor) return {};
    const int bits = tensor->format.bits;
    if (!tensor->integers.is_signed || (bits != 8 && (bits != 16 || tensor->zero_point != 0))) {
      throw InputError(
          "TFLite cannot hold {}: its activations are int8, or int16 with no zero point",
          tensor->grid);
    }
    return {bits, tensor->scales[0], tensor->zero_point};
  }

  void EncodeTensors() {
    graph_.operators.clear();
    for (int t = 0; const std::string& activation : blueprint_.links.values) {
      encodings_.push_back(PlannedEncoding(activation));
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

  void AddOperator(int index, int bits) {
    Operator op = source_.operators[index];
    const Dataflow::Operation& placed = blueprint_.placement.operators[index];
    if (placed.is_layer) AddBias(op, index, bits);
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      int& t = op.inputs[i];
      if (IsWeights(index, i)) {
        t = AddWeights(t, blueprint_.links.parameters.at({index, i}), op.code, bits);
      } else if (placed.on_integers && std::ranges::count(placed.operands, i) > 0) {
        t = Form(t, encodings_[t].At(bits));
      } else {
        t = Stored(t);
      }
    }
    if (bits == 16 && op.code == Op::ADD) op.Edit<schema::AddT>().power_of_two_int16 = false;
    if (bits == 16 && op.code == Op::SUB) op.Edit<schema::SubT>().power_of_two_int16 = false;

    std::vector<std::pair<int, int>> conversions;
    for (int& t : op.outputs) {
      const Encoding written = WrittenEncoding(op.code, encodings_[t], bits);
      if (written == encodings_[t]) {
        t = Stored(t);
      } else {
        t = conversions.emplace_back(AddForm(t, written), Stored(t)).first;
      }
    }
    graph_.operators.push_back(std::move(op));
    for (const auto& [from, to] : conversions) Convert(from, to);
  }

  // What a kernel of this width writes, for a result that is planned so.
  static Encoding WrittenEncoding(Op code, const Encoding& planned, int bits) {
    if (bits == kFloatBits) return {};
    const Kernel& kernel = *FindKernel(code);
    if (kernel.rule == GridRule::kReads) return {};
    if (kernel.fixed.name.empty()) return planned.At(bits);
    return bits == 8 ? Encoding{8, kernel.fixed.scale, kernel.fixed.zero_point} : kUnitRange;
  }

  // Whether an input is a layer's weights, which a rewrite may have changed, or other weights that
  // are quantized.
  [[nodiscard]] bool IsWeights(int op, int input) const {
    if (blueprint_.placement.operators[op].is_layer) return input == 1;
    const auto name = blueprint_.links.parameters.find({op, input});
    return name != blueprint_.links.parameters.end() && Find(name->second);
  }

  int AddWeights(int original, const std::string& name, Op code, int bits) {
    const QuantizedTensor* tensor = Find(name);
    // Narrow weights take 8 bits where no kernel reads them packed. Vela compresses them itself.
    const bool packed = tensor && tensor->format.bits <= 4 && bits != 16 &&
                        code != Op::TRANSPOSE_CONV &&
                        blueprint_.options.runtime != Runtime::kEthosU;
    const auto [entry, is_new] = weights_.try_emplace({name, packed, bits == kFloatBits});
    int& written = entry->second;
    if (!is_new) return written;

    const std::optional<LayerForm> form = LayerFormOf(code);
    const Ints order = form ? Inverse(form->order) : Ints{0, 1};
    if (!tensor) {
      written = AddConstant(graph_, name, Permuted(quantized_.model.constants.at(name), order));
      return written;
    }
    if (tensor->format.bits > 8)
      throw InputError("TFLite cannot hold {}: its weights have at most 8 bits", name);
    const Tensor codes = Permuted(Unpacked(tensor->codes), order).Cast(Type::kInt32);
    for (int32_t& code : codes.As<int32_t>()) code -= tensor->zero_point;
    const int integers = AddConstant(
        graph_, name,
        Tensor::Integers(packed ? Type::kInt4 : Type::kInt8, codes.shape(), codes.As<int32_t>()));
    SetScales(graph_.tensors[integers], tensor->scales, 0, form ? form->axis : 0);
    written = bits == kFloatBits ? AddForm(original, {}) : integers;
    if (written != integers) Convert(integers, written);
    return written;
  }

  // A kernel that is wider than its input's grid needs the bias on a finer scale.
  void AddBias(Operator& op, int index, int bits) {
    const LayerForm form = *LayerFormOf(op.code);
    const std::string& name = blueprint_.links.parameters.at({index, form.bias});
    const QuantizedTensor* planned = Find(name);
    const Tensor& stored = planned ? planned->codes : quantized_.model.constants.at(name);
    const Tensor values = stored.Cast(Type::kDouble).Clone();
    const std::vector<float> planned_scales = planned ? planned->scales : std::vector{1.0F};
    for (size_t c = 0; double& value : values.As<double>())
      value *= planned_scales[c++ % planned_scales.size()];

    Variable& bias = graph_.tensors[op.inputs[form.bias]];
    if (bits == kFloatBits) return SetData(bias, values.Cast(Type::kFloat));
    std::vector<float> scales = Find(blueprint_.links.parameters.at({index, 1}))->scales;
    for (float& scale : scales) scale *= encodings_[op.inputs[form.input]].At(bits).scale;
    for (size_t c = 0; double& value : values.As<double>())
      value = std::round(value / scales[c++ % scales.size()]);
    SetData(bias, values.Cast(bits == 8 ? Type::kInt32 : Type::kInt64));
    SetScales(bias, scales);
  }

  const Blueprint& blueprint_;
  const Subgraph& source_ = blueprint_.file.graphs[0];
  const QuantizedGraph& quantized_;
  std::map<std::string, const QuantizedTensor*> by_name_;

  Subgraph graph_ = source_;
  std::vector<Encoding> encodings_;  // Of the source's tensors.
  std::map<int, int> same_as_;
  std::map<std::pair<int, Encoding>, int> forms_;
  std::map<int, Tensor> rounded_constants_;
  std::map<std::tuple<std::string, bool, bool>, int> weights_;
};

void RaiseRuntimeVersion(File& file) {
  const auto is_version = [](const auto& entry) { return entry.first == "min_runtime_version"; };
  if (std::ranges::none_of(file.metadata, is_version))
    file.metadata.emplace_back("min_runtime_version", "");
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

std::string Write(const Blueprint& blueprint, const QuantizedGraph& graph) {
  File file = blueprint.file;
  file.graphs[0] = Writer(blueprint, graph).Run();
  RaiseRuntimeVersion(file);
  return SerializeFile(file);
}

}  // namespace quantplan::tflite
