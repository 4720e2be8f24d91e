#include "src/export/vectors.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>

#include "src/base/json_text.h"
#include "src/data/npy.h"
#include "src/export/exact_values.h"
#include "src/export/parameters.h"
#include "src/formats/onnx/qdq.h"
#include "src/measure/activation_statistics.h"
#include "src/passes/weight_layout.h"
#include "src/passes/window.h"
#include "src/quantize/patches.h"

namespace quantplan {
namespace {

using Json = nlohmann::json;

// A step's name is only a part of a file's, which may have 255 bytes.
constexpr size_t kLongestName = 100;

// A positive number as multiplier * 2^(shift - 31), with the multiplier in [2^30, 2^31).
std::pair<int64_t, int> FixedPoint(double value) {
  int shift = 0;
  const int64_t multiplier = std::llround(std::ldexp(std::frexp(value, &shift), 31));
  return multiplier >> 31 ? std::pair(multiplier / 2, shift + 1) : std::pair(multiplier, shift);
}

// Each float activation of the ONNX model. It runs node by node, since a fused kernel would round
// in its own way.
Tensors Simulate(const StoredPlan& stored, const Tensors& feed) {
  const Structure& structure = stored.profile.structure;
  const Model quantized = ToQdq(stored.model, structure, stored.verified, stored.parameters);
  Names wanted;
  for (const Activation& activation : structure.activations) {
    if (activation.is_float && quantized.graph.Producer(activation.name))
      wanted.push_back(activation.name);
  }
  return RunExposed(Session(Extract(quantized, {}, wanted), Session::Rewrites::kNone), feed);
}

// The layer's integer sums, before any activation.
Tensor Accumulate(const Node& node, const Weight& weight, const std::vector<int32_t>& codes,
                  const Tensor& bias, const Tensor& steps, const Shape& output_shape) {
  const Patches patches(node, weight.shape, steps.shape());
  const Matrix w = ChannelRows(
      Tensor::Integers(Type::kInt32, weight.shape, codes).Cast(Type::kFloat), weight.axis);
  const Ints biases = bias.defined() ? bias.ToInt64s() : Ints(w.rows);
  const Tensor padded = patches.Pad(steps);
  const int64_t plane = node.Is("Conv") ? ElementCount(std::span(output_shape).subspan(2)) : 1;
  const Tensor sums(Type::kInt64, output_shape);
  Matrix x(patches.length(), 1);
  for (int32_t p = 0; p < patches.positions(); ++p) {
    patches.Gather(padded, {p}, x.View());
    for (int64_t c = 0; c < w.rows; ++c) {
      const float* own = &x.values[c / (w.rows / patches.groups()) * w.columns];
      int64_t sum = biases[c];
      for (int64_t k = 0; k < w.columns; ++k)
        sum += static_cast<int64_t>(w(c, k)) * static_cast<int64_t>(own[k]);
      sums.As<int64_t>()[(p / plane * w.rows + c) * plane + p % plane] = sum;
    }
  }
  return sums;
}

class VectorWriter {
 public:
  VectorWriter(const StoredPlan& stored, const Tensors& feed, const VectorOptions& options)
      : stored_(stored),
        structure_(stored.profile.structure),
        plan_(stored.verified),
        options_(options) {
    for (const Activation& activation : structure_.activations) {
      if (activation.is_float) grid_of_[activation.name] = activation.grid;
    }
    if (structure_.on_microcontroller()) exact_ = RunExactly(stored, feed);
    values_ = exact_ ? exact_->activations : Simulate(stored, feed);
  }

  Files Write() && {
    Json steps = Json::array();
    for (const Step& step : structure_.steps) {
      stem_ = Stem(step);
      entry_ = {{"name", step.nodes[0]}, {"ops", step.ops}, {"tensors", Json::object()}};
      for (size_t i = 0; i < step.inputs.size(); ++i)
        AddActivation(step.inputs.size() > 1 ? std::format("ip_{}", i) : "ip", step.inputs[i]);
      for (size_t i = 0; i < step.outputs.size(); ++i)
        AddActivation(step.outputs.size() > 1 ? std::format("op_{}", i) : "op", step.outputs[i]);
      if (step.layer != kNone) AddLayer(structure_.layers[step.layer]);
      if (!entry_["tensors"].empty()) steps.push_back(std::move(entry_));
    }
    Json manifest = {{"format", 1},
                     {"model_hash", stored_.profile.key.model_hash},
                     {"target", plan_.target},
                     {"exact", exact_.has_value()},
                     {"steps", steps}};
    if (exact_) manifest["tflite_tensors"] = SaveHeldTensors();
    files_["manifest.json"] = JsonText(manifest);
    return std::move(files_);
  }

 private:
  // Only letters, digits, - and _ reach a path, so no name can lead out of the folder.
  std::string Stem(const Step& step) {
    const auto plain = [](std::string text) {
      std::ranges::replace_if(
          text, [](unsigned char c) { return c > 127 || (!std::isalnum(c) && c != '-'); }, '_');
      text.erase(0, std::max(text.size(), kLongestName) - kLongestName);
      return text.erase(0, text.find_first_not_of("_-"));
    };
    const std::string name = plain(step.nodes[0]).empty() ? "layer" : plain(step.nodes[0]);
    std::string unique = name;
    for (int suffix = 2; !stems_.insert(unique).second; ++suffix)
      unique = std::format("{}-{}", name, suffix);
    return unique + "_" + plain(step.ops[0]).substr(0, kLongestName / 2);
  }

  std::string Save(const std::string& folder, const Tensor& tensor) {
    const std::string path = std::format("{0}/{0}.{1}", folder, options_.npy ? "npy" : "bin");
    files_[path] = options_.npy ? WriteNpy(tensor) : std::string(tensor.bytes());
    return path;
  }

  // As the runtime holds them, so that they can be compared with a dump of its memory.
  Json SaveHeldTensors() {
    Json entries = Json::array();
    for (const auto& [index, tensor] : exact_->tensors) {
      const std::string type = NameOf(tensor.values.type());
      entries.push_back(
          {{"index", index},
           {"name", tensor.name},
           {"shape", tensor.values.shape()},
           {"dtype", type},
           {"file", Save(std::format("tflite_tensor_{}_{}", index, type), tensor.values)}});
    }
    return entries;
  }

  void AddFloats(const std::string& role, const std::string& name, const Tensor& values) {
    Json& json = entry_["tensors"][role];
    json["tensor"] = name;
    json["shape"] = values.shape();
    json["float_file"] = Save(std::format("{}_{}_float32", stem_, role), values);
  }

  // TI's scale multiplies, so it is the inverse of ours. A list of scales is named by its largest.
  void AddIntegers(const std::string& role, const std::string& name, const Tensor& codes,
                   const std::vector<float>& scales, int32_t zero_point) {
    const std::string type = NameOf(codes.type());
    entry_["tensors"][role].update(
        {{"tensor", name},
         {"shape", codes.shape()},
         {"dtype", type},
         {"scale", scales},
         {"zero_point", zero_point},
         {"file", Save(std::format("{}_{}_{}_scale_{:010.4f}", stem_, role, type,
                                   1.0 / std::ranges::max(scales)),
                       codes)}});
  }

  [[nodiscard]] const Quantizer* QuantizerOf(const std::string& tensor) const {
    const int grid = grid_of_.contains(tensor) ? grid_of_.at(tensor) : kNone;
    return grid == kNone || plan_.grids[grid].is_float() ? nullptr : &plan_.grids[grid].quantizer;
  }

  // The simulation rounds the model's inputs too, but under other names.
  [[nodiscard]] Tensor Codes(const std::string& tensor) const {
    const Tensor& values = values_.at(tensor);
    const Tensor codes(Type::kInt32, values.shape());
    std::ranges::transform(values.floats(), codes.As<int32_t>().begin(),
                           [q = QuantizerOf(tensor)](float x) { return q->Quantize(x); });
    return codes;
  }

  void AddActivation(const std::string& role, const std::string& tensor) {
    if (!grid_of_.contains(tensor) || !values_.contains(tensor)) return;
    if (options_.with_floats) AddFloats(role, tensor, values_.at(tensor));
    const Quantizer* quantizer = QuantizerOf(tensor);
    if (!quantizer) return;
    AddIntegers(
        role, tensor,
        Codes(tensor).Cast(StorageType(quantizer->integers.bits, quantizer->integers.is_signed)),
        {quantizer->scale}, quantizer->zero_point);
  }

  void AddLayer(const Layer& layer) {
    const Weight& weight = structure_.weights[layer.weight];
    const WeightPlan& planned = plan_.weights[layer.weight];
    const Node& node = *stored_.model.graph.Producer(layer.product);
    for (const auto& [key, value] : node.attributes) {
      if (const auto* list = std::get_if<Ints>(&value)) entry_["attributes"][key] = *list;
      if (const auto* number = std::get_if<int64_t>(&value)) entry_["attributes"][key] = *number;
      if (const auto* text = std::get_if<std::string>(&value)) entry_["attributes"][key] = *text;
    }
    if (node.Is("Conv")) {
      const Window window(node, {weight.shape.begin() + 2, weight.shape.end()},
                          values_.at(layer.input).shape());
      entry_["attributes"]["pads"] = window.Pads();
      entry_["attributes"].erase("auto_pad");
    }
    if (options_.with_floats || planned.is_float())
      AddFloats("weight", weight.name, stored_.model.constants.at(weight.name));
    const std::vector<float> bias_scales = BiasScales(layer, plan_);
    if (!layer.bias.empty() && (options_.with_floats || bias_scales.empty()))
      AddFloats("bias", layer.bias, stored_.model.constants.at(layer.bias));
    if (planned.is_float()) return;
    const std::vector<int32_t>& codes = stored_.parameters.weights.at(weight.name);
    AddIntegers("weight", weight.name,
                Tensor::Integers(StorageType(planned.format.bits, true), weight.shape, codes),
                planned.scales, 0);
    entry_["tensors"]["weight"]["axis"] = weight.axis;
    if (planned.format.block_size > 0)
      entry_["tensors"]["weight"]["block_size"] = planned.format.block_size;
    Tensor accumulated_bias;
    if (!bias_scales.empty()) {
      const BiasPlan& bias = plan_.biases.at(layer.bias);
      const Tensor& integers = stored_.parameters.biases.at(layer.bias);
      AddIntegers("bias", layer.bias, integers.Cast(StorageType(bias.bits, true)), bias_scales, 0);
      if (bias.own_scale == 0) accumulated_bias = integers;
    }
    const Quantizer* input = QuantizerOf(layer.input);
    if (!input || planned.format.block_size > 0) return;
    std::vector<float> units = planned.scales;
    for (float& unit : units) unit *= input->scale;
    if (const Quantizer* output = QuantizerOf(layer.output)) {
      for (const float scale : planned.scales) {
        const auto [multiplier, shift] = FixedPoint(1.0 * input->scale * scale / output->scale);
        entry_["multiplier"].push_back(multiplier);
        entry_["shift"].push_back(shift);
      }
      entry_["output_range"] = OutputRange(layer, *output);
    } else if (HasPatches(node) && plan_.converters.empty()) {
      const Tensor steps = Codes(layer.input).Cast(Type::kFloat);
      for (float& step : steps.floats()) step -= static_cast<float>(input->zero_point);
      const Tensor sums = Accumulate(node, weight, codes, accumulated_bias, steps,
                                     values_.at(layer.output).shape());
      const bool fits = std::ranges::all_of(sums.As<int64_t>(),
                                            [](int64_t sum) { return std::abs(sum) <= INT32_MAX; });
      AddIntegers("op", layer.product, fits ? sums.Cast(Type::kInt32) : sums, units, 0);
      entry_["tensors"]["op"]["accumulator"] = true;
    }
  }

  // The integers that the layer's activation clamps to.
  [[nodiscard]] Ints OutputRange(const Layer& layer, const Quantizer& output) const {
    const Node& last = *stored_.model.graph.Producer(layer.output);
    const auto bound = [&](size_t i, float otherwise) {
      const Tensor* value = last.Is("Clip") ? stored_.model.Constant(last.Input(i)) : nullptr;
      return value ? value->floats()[0] : otherwise;
    };
    return {output.Quantize(bound(1, last.Is("Relu") ? 0 : -INFINITY)),
            output.Quantize(bound(2, 3e38F))};
  }

  const StoredPlan& stored_;
  const Structure& structure_;
  const Plan& plan_;
  const VectorOptions& options_;
  std::map<std::string, int> grid_of_;
  std::optional<ExactRun> exact_;
  Tensors values_;
  std::set<std::string> stems_;
  std::string stem_;
  Json entry_;
  Files files_;
};

}  // namespace

Files VectorFiles(const StoredPlan& stored, const Tensors& feed, const VectorOptions& options) {
  return VectorWriter(stored, feed, options).Write();
}

}  // namespace quantplan
