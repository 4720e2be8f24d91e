// The importer looks each of its layers up by its type and the tensor that it writes. It reads the
// ranges and the biases, and derives its scales from those. So each range is written such that its
// formulas give the plan's scale back:
//
//   symmetric:   scale = max(|min|, |max|) / the largest integer, or the next power of two
//   asymmetric:  scale = (max - min) / 255
//
// TI's `scale` is the inverse of ours.
#include "src/export/tidl.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/json_text.h"
#include "src/base/text.h"
#include "src/export/check.h"
#include "src/export/value_bounds.h"
#include "src/formats/onnx/onnx.h"

namespace quantplan {
namespace {

// The newest with IR version 8, which is the most that TI's build of ONNX Runtime reads.
constexpr int64_t kTidlOpset = 18;

bool HasZeroPoints(const Target& target) { return target.symmetric_from_bits > 8; }

// TIDL knows a layer by the tensor that it writes. A 16-bit output implies 16-bit weights.
std::string ImporterOptions(const StoredPlan& stored) {
  const Structure& structure = stored.profile.structure;
  const Plan& plan = stored.verified;
  const std::map<std::string, int> grid_of = structure.GridsByName();
  Names parameters, features;
  for (const Step& step : structure.steps) {
    for (const std::string& output : step.outputs) {
      const int grid = grid_of.at(output);
      if (grid != kNone && plan.grids[grid].format.bits > 8) {
        features.push_back(output);
      } else if (step.layer != kNone &&
                 plan.weights[structure.layers[step.layer].weight].format.bits > 8) {
        parameters.push_back(output);
      }
    }
  }
  nlohmann::json options = {
      {"advanced_options:params_16bit_names_list", Join(parameters, ",")},
      {"advanced_options:output_feature_16bit_names_list", Join(features, ",")}};
  if (SuitsTidl(stored.target)) {
    enum ScaleType { kFree = 0, kPowerOfTwo = 1, kAsymmetric = 4 };
    const ScaleType symmetric = stored.target.power_of_two_weights ? kPowerOfTwo : kFree;
    options["advanced_options:quantization_scale_type"] =
        HasZeroPoints(stored.target) ? kAsymmetric : symmetric;
  }
  return JsonText(options);
}

// Most of TIDL's layers are named as ONNX's operators are. An activation that follows no layer
// becomes a batch norm.
std::string LayerType(const std::string& op) {
  static const std::map<std::string, Names> kOthers = {
      {"BatchNorm", {"BatchNormalization", "Clip", "LeakyRelu", "PRelu", "Relu"}},
      {"Convolution", {"Conv"}},
      {"Deconv2D", {"ConvTranspose"}},
      {"ELU", {"Elu"}},
      {"EltWise", {"Add", "Div", "Max", "Min", "Mul", "Sub", "Sum"}},
      {"InnerProduct", {"Gemm", "MatMul"}},
      {"InstanceNorm", {"InstanceNormalization"}},
      {"LayerNorm", {"LayerNormalization"}},
      {"Pooling", {"AveragePool", "GlobalAveragePool", "MaxPool"}},
      {"Reduce", {"ReduceMax", "ReduceMin"}},
      {"Slice", {"Split"}},
      {"SoftMax", {"Softmax"}}};
  for (const auto& [type, ops] : kOthers) {
    if (std::ranges::count(ops, op) > 0) return std::format("TIDL_{}Layer", type);
  }
  return std::format("TIDL_{}Layer", op);
}

// As a string of Protocol Buffers' text format, where any byte may be written in octal.
std::string ProtoString(const std::string& name) {
  std::string text = "\"";
  for (const unsigned char c : name) {
    const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
    text += is_plain ? std::string(1, static_cast<char>(c)) : std::format("\\{:03o}", c);
  }
  return text + "\"";
}

std::string RangeFields(ValueBounds range, size_t size) {
  return std::format("    min: {}\n    max: {}\n    size: {}\n", range.low, range.high, size);
}

// The importer reads the type only to find what has 16 bits. Some of its releases spell types as
// strings and refuse a number, so an 8-bit tensor's is left out.
std::string TypeField(const CodeRange& integers) {
  if (integers.bits <= 8) return "";
  return std::format("    element_type: {}\n", integers.is_signed ? 3 : 2);
}

// The schema's zero point is unsigned, so a negative one wraps, as in the files that TIDL writes.
std::string ScaleFields(float scale, int32_t zero_point) {
  return std::format("    scale: {}\n    zero_point: {}\n", 1.0 / scale,
                     static_cast<uint32_t>(zero_point));
}

class RangesWriter {
 public:
  explicit RangesWriter(const StoredPlan& stored)
      : stored_(stored), structure_(stored.profile.structure), plan_(stored.verified) {
    for (const Activation& activation : structure_.activations) {
      if (activation.is_float) grid_of_[activation.name] = activation.grid;
      if (activation.grid != kNone) bounds_[activation.name] = RangeOf(activation.grid);
    }
    PropagateBounds(stored.model, bounds_);
  }

  std::string Write(Names& notes) && {
    for (const Port& input : stored_.model.inputs) AddLayer(input.name, "TIDL_DataLayer");
    for (const Step& step : structure_.steps) {
      for (const std::string& output : step.outputs)
        AddLayer(output, LayerType(step.ops[0]), step.layer);
    }
    for (const Port& output : stored_.model.outputs) AddLayer(output.name, "TIDL_DataLayer");
    if (!unbounded_.empty()) {
      notes.push_back(std::format(
          "tidl.prototxt has no range for {} of the tensors that the plan leaves in float, such as "
          "{}. Until their min and max are filled in, TIDL calibrates the whole model itself.",
          unbounded_.size(), *unbounded_.begin()));
    }
    return std::format("num_layers: {}\nquant_type: {}\ncalib_type: {}\n{}", layers_.size(),
                       HasZeroPoints(stored_.target) ? "ASYMMETRIC" : "SYMMETRIC",
                       stored_.target.per_channel ? "PERCHANNEL" : "PERTENSOR", Join(layers_, ""));
  }

 private:
  // All the values that a grid holds.
  [[nodiscard]] ValueBounds RangeOf(int grid) const {
    const Quantizer& quantizer = plan_.grids[grid].quantizer;
    return {quantizer.Dequantize(quantizer.integers.low()),
            quantizer.Dequantize(quantizer.integers.high())};
  }

  // A tensor without a range gets no fields, which tells the importer to calibrate.
  std::string OutputFields(const std::string& tensor) {
    if (!bounds_.contains(tensor)) {
      unbounded_.insert(tensor);
      return "";
    }
    ValueBounds range = bounds_.at(tensor);
    const int grid = grid_of_.at(tensor);
    if (grid == kNone) return RangeFields(range, 1);
    const auto& [integers, scale, zero_point] = plan_.grids[grid].quantizer;
    const bool symmetric =
        structure_.grids[grid].symmetric || integers.bits >= stored_.target.symmetric_from_bits;
    // The lowest integer has the larger magnitude, and would make the scale coarser.
    if (symmetric && integers.is_signed) range.low = -range.high;
    return RangeFields(range, 1) + TypeField(integers) + ScaleFields(scale, zero_point);
  }

  [[nodiscard]] std::string ParameterMessages(const Layer& layer) const {
    const WeightPlan& weight = plan_.weights[layer.weight];
    const CodeRange integers{weight.format.bits};
    const float reach = std::ranges::max(weight.scales) * static_cast<float>(integers.high());
    std::string text =
        "  weights {\n" + RangeFields({-reach, reach}, weight.scales.size()) + TypeField(integers);
    for (const float scale : weight.scales) text += ScaleFields(scale, 0);
    text += "  }\n";
    if (layer.bias.empty()) return text;

    const std::span<const float> values = stored_.model.constants.at(layer.bias).floats();
    const auto [least, most] = std::ranges::minmax(values);
    text += "  bias {\n" + RangeFields({least, most}, values.size());
    for (const float value : values) text += std::format("    value: {}\n", value);
    return text + "  }\n";
  }

  void AddLayer(const std::string& output, const std::string& type, int layer = kNone) {
    if (!grid_of_.contains(output)) return;  // Shapes and indices are not quantized.
    const int grid = grid_of_.at(output);
    int bits = grid == kNone ? 8 : plan_.grids[grid].format.bits;
    std::string parameters;
    if (layer != kNone) {
      bits = std::max(bits, plan_.weights[structure_.layers[layer].weight].format.bits);
      parameters = ParameterMessages(structure_.layers[layer]);
    }
    layers_.push_back(std::format(
        "layers {{\n  layer_name: {}\n  layer_type: {}\n  bit_depth: {}\n  outputs {{\n{}  "
        "}}\n{}}}\n",
        ProtoString(output), ProtoString(type), bits, OutputFields(output), parameters));
  }

  const StoredPlan& stored_;
  const Structure& structure_;
  const Plan& plan_;
  std::map<std::string, int> grid_of_;  // Of the tensors that hold real numbers.
  std::map<std::string, ValueBounds> bounds_;
  Names layers_;
  std::set<std::string> unbounded_;
};

// An older plan, or one for a target file, may not have been made under TIDL's rule on widths.
void SayIfWidthsWillChange(const StoredPlan& stored, Names& notes) {
  Target target = stored.target;
  target.changes_width = FindTarget("tidl").changes_width;
  const std::vector<Violation> violations =
      CheckPlan(stored.profile.structure, stored.verified, target, nullptr);
  const auto broken = std::ranges::find(violations, "same_bits", &Violation::rule);
  if (broken == violations.end()) return;
  notes.push_back("TIDL would widen more tensors than this plan does, as " + Describe(*broken) +
                  ".");
}

void AddFloatModel(Model model, Files& files, Names& notes) try {
  model.written_opset = kTidlOpset;
  files["tidl_float.onnx"] = WriteOnnx(model);
} catch (const InputError& error) {
  notes.push_back(
      std::format("There is no tidl_float.onnx, as opset {} cannot express the model: {}",
                  kTidlOpset, error.what()));
}

}  // namespace

bool SuitsTidl(const Target& target) {
  const std::vector<int> widths = {8, 16};
  return target.file_format == "onnx" && !target.allows_float && !target.allows_blocks &&
         std::ranges::includes(widths, target.weights.bits) &&
         std::ranges::includes(widths, target.activations.bits);
}

Files TidlFiles(const StoredPlan& stored, Names& notes) {
  Files files = {{"tidl.json", ImporterOptions(stored)}};
  if (!SuitsTidl(stored.target)) return files;
  files["tidl.prototxt"] = RangesWriter(stored).Write(notes);
  SayIfWidthsWillChange(stored, notes);
  AddFloatModel(stored.model, files, notes);
  return files;
}

}  // namespace quantplan
