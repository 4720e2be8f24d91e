#include "src/store/stored_plan.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/data/npy.h"
#include "src/export/parameters.h"
#include "src/export/program_text.h"
#include "src/formats/onnx/onnx.h"
#include "src/formats/onnx/qdq.h"
#include "src/formats/tflite/vela.h"
#include "src/report/report.h"

namespace quantplan {
namespace {

using Json = nlohmann::json;

constexpr int kDeepestPlan = 16;               // A real plan is nested six deep.
constexpr int64_t kLeastArrayBytes = 1 << 16;  // Of a constant that is kept outside the graph.

Tensor AsTensor(std::string_view bytes) {
  const Tensor tensor(Type::kUint8, {std::ssize(bytes)});
  std::ranges::copy(bytes, tensor.As<char>().begin());
  return tensor;
}

bool IsScale(float value) { return value > 0 && std::isnormal(value); }

// A tensor's entry in a plan.
class Entry {
 public:
  Entry(const std::map<std::string, const Json*>& entries, const std::string& name) : name_(name) {
    if (!entries.contains(name)) throw InputError("plan.json lacks the tensor '{}'", name);
    json_ = entries.at(name);
  }

  [[nodiscard]] int Bits() const {
    const Json& bits = json_->at("bits");
    if (!bits.is_number_integer() || bits < 2 ||
        (bits > 16 && bits != kFloatBits && json_->at("kind") != "bias") || bits > 64) {
      throw InputError("plan.json gives '{}' {} bits: write a width from 2 to 16, or 32 for float",
                       name_, bits.dump());
    }
    return bits;
  }
  [[nodiscard]] NumberFormat Format() const { return FormatOfWidth(Bits()); }
  // The format follows from the bits, so an edit to it alone would be lost.
  void RequireEditOfBits(const TensorPlan& verified) const {
    if (Bits() == verified.format.bits &&
        json_->value("format", verified.format.name) != verified.format.name)
      throw InputError("plan.json gives '{}' another format: edit its bits instead", name_);
  }
  [[nodiscard]] std::vector<float> Scales() const {
    const Json& scale = json_->at("scale");
    std::vector<float> scales = scale.is_null()     ? std::vector<float>{}
                                : scale.is_number() ? std::vector<float>{scale}
                                                    : scale.get<std::vector<float>>();
    if (!std::ranges::all_of(scales, IsScale)) {
      throw InputError("plan.json gives '{}' a scale that is not a positive number", name_);
    }
    return scales;
  }
  [[nodiscard]] int32_t ZeroPoint() const {
    const Json& zero = json_->at("zero_point");
    return zero.is_null() ? 0 : (zero.is_array() ? zero.at(0) : zero).get<int32_t>();
  }
  [[nodiscard]] const Json& json() const { return *json_; }

 private:
  const std::string& name_;
  const Json* json_ = nullptr;
};

GridPlan ReadGrid(const Entry& entry, const Target& target) {
  GridPlan grid{{entry.Format()}};
  const std::vector<float> scales = entry.Scales();
  if (grid.is_float()) return grid;
  grid.quantizer = {
      {grid.format.bits, entry.json().at("signed"), false, target.activation_rounding},
      scales.empty() ? 0 : scales[0],
      entry.ZeroPoint()};
  return grid;
}

auto EncodingOf(const GridPlan& grid) {
  return std::tuple(grid.format.bits, grid.quantizer.integers.is_signed, grid.quantizer.scale,
                    grid.quantizer.zero_point);
}

// Plans of the first writer do not name it.
OnnxStyle ReadStyle(const Json& plan, const Target& target) {
  if (!plan.contains("onnx")) return {};
  const Json& json = plan.at("onnx");
  const OnnxStyle style{json.at("writer"), json.value("opset", int64_t{0}), target.runtime,
                        json.value("opset_named", false)};
  if (style.writer < 1 || style.writer > OnnxStyle::kLatestWriter)
    throw InputError("the plan's model is of a later writer than this release has");
  if (style.opset != 0 && (style.opset < kOldestWrittenOpset || style.opset > kNewestOpset))
    throw InputError("plan.json is damaged: there is no opset {}", style.opset);
  return style;
}

// With `verified`, an edit to any tensor of a grid counts for all of it.
Plan ReadPlan(std::string_view text, const Profile& profile, const Target& target,
              const Plan* verified) {
  const Json json = Json::parse(
      text,
      [](int depth, auto, const Json&) {
        if (depth > kDeepestPlan) throw InputError("plan.json is nested too deeply");
        return true;
      },
      true, true);
  if (json.at("format") != kPlanFormat && json.at("format") != kPlanFormatWithScaleArrays) {
    throw InputError("plan.json has format {}, and this release reads {} and {}",
                     json.at("format").dump(), kPlanFormat, kPlanFormatWithScaleArrays);
  }
  if (json.at("model_hash") != profile.key.model_hash) {
    throw InputError("{} belongs to another model than profile.json",
                     verified ? "plan.json" : "weights.npz");
  }
  if (json.at("target") != profile.key.target) {
    throw InputError("{} is for the target {}, and profile.json for {}",
                     verified ? "plan.json" : "weights.npz", json.at("target").dump(),
                     profile.key.target);
  }
  std::map<std::string, const Json*> entries;
  for (const Json& tensor : json.at("tensors")) entries[tensor.at("name")] = &tensor;
  const Structure& structure = profile.structure;
  Plan plan{.target = profile.key.target, .onnx = ReadStyle(json, target)};
  for (const Weight& weight : structure.weights) {
    const Entry entry(entries, weight.name);
    WeightPlan& planned = plan.weights.emplace_back(WeightPlan{{entry.Format()}, entry.Scales()});
    planned.format.block_size = entry.json().value("block_size", 0);
    planned.stored_unsigned = entry.ZeroPoint() != 0;
    planned.storage_only = entry.json().value("storage_only", false);
    planned.unfused = entry.json().value("unfused", false);
    if (!verified) continue;
    const WeightPlan& before = verified->weights[plan.weights.size() - 1];
    entry.RequireEditOfBits(before);
    if (planned.scales.empty() && entry.json().contains("scale_array"))
      planned.scales = before.scales;
  }
  for (size_t g = 0; const Grid& grid : structure.grids) {
    GridPlan& planned = plan.grids.emplace_back(ReadGrid({entries, grid.tensors[0]}, target));
    for (const std::string& tensor : grid.tensors) {
      if (!verified) break;
      const Entry entry(entries, tensor);
      entry.RequireEditOfBits(verified->grids[g]);
      const GridPlan own = ReadGrid(entry, target);
      if (EncodingOf(own) == EncodingOf(verified->grids[g])) continue;
      if (EncodingOf(planned) != EncodingOf(verified->grids[g]) &&
          EncodingOf(planned) != EncodingOf(own)) {
        throw InputError("plan.json edits '{}' in another way than a tensor that shares its grid",
                         tensor);
      }
      planned = own;
    }
    ++g;
  }
  for (const Layer& layer : structure.layers) {
    if (layer.bias.empty()) continue;
    const Entry entry(entries, layer.bias);
    const std::vector<float> scales = entry.Scales();
    plan.biases[layer.bias] = {
        entry.Bits(), !scales.empty(),
        !scales.empty() && target.bias == Target::Bias::kOwnScale ? scales[0] : 0};
  }
  for (const Json& converter : json.value("converters", Json::array())) {
    const auto layer =
        std::ranges::find(structure.layers, converter.at("layer").get<std::string>(), &Layer::name);
    if (layer == structure.layers.end())
      throw InputError("plan.json has converters for no layer: {}", converter.at("layer").dump());
    plan.converters.push_back({static_cast<int>(layer - structure.layers.begin()),
                               converter.at("bits"), converter.at("conversions"), 0,
                               converter.at("tiles").at(0), target.tiles.rows, target.tiles.columns,
                               converter.at("scale")});
  }
  return plan;
}

Names Differences(const Structure& structure, const Plan& a, const Plan& b) {
  Names names;
  for (size_t w = 0; w < a.weights.size(); ++w) {
    if (a.weights[w].format.bits != b.weights[w].format.bits ||
        a.weights[w].scales != b.weights[w].scales)
      names.push_back(structure.weights[w].name);
  }
  for (size_t g = 0; g < a.grids.size(); ++g) {
    if (EncodingOf(a.grids[g]) != EncodingOf(b.grids[g]))
      names.push_back(structure.grids[g].tensors[0]);
  }
  const auto key = [](const ConverterPlan& c) { return std::tie(c.layer, c.bits, c.scales); };
  if (!std::ranges::equal(a.converters, b.converters, {}, key, key)) {
    throw InputError(
        "the converters in plan.json cannot be edited: plan again with --max-adc-bits");
  }
  return names;
}

void RequireMatch(bool holds, const std::string& name) {
  if (!holds)
    throw InputError("weights.npz does not go with profile.json: they differ in '{}'", name);
}

// The scales that the plan's text leaves to an array.
void ReadScaleArrays(const Structure& structure, const Tensors& arrays, Plan& plan) {
  for (size_t w = 0; w < plan.weights.size(); ++w) {
    const std::string key = ScaleKey(structure.weights[w]);
    if (!arrays.contains(key)) continue;
    const Tensor scales = arrays.at(key).Cast(Type::kFloat);
    RequireMatch(std::ranges::all_of(scales.floats(), IsScale), key);
    plan.weights[w].scales.assign(scales.floats().begin(), scales.floats().end());
  }
}

}  // namespace

Files ModelFiles(const Model& model, const Profile& profile, const Plan& plan,
                 const Parameters& parameters, const Target& target) {
  const bool integer_io = profile.key.integer_io && target.file_format == "onnx";
  Files files = OnnxFiles(
      ToCompactQdq(model, profile.structure, plan, parameters, SignsFor(target), integer_io),
      "model.onnx");
  if (target.writes_packed_weights)
    files["weights.bin"] = PackedWeights(model, profile.structure, plan, parameters);
  return files;
}

std::string WeightsNpz(const Model& model, const Profile& profile, const Plan& plan,
                       const Parameters& parameters, const Files& written) {
  Tensors arrays = {{"format", Tensor::Int64s({PlanFormatOf(profile)})},
                    {"plan", AsTensor(TensorsJson(profile, plan))}};
  Model graph = model;
  const auto set_aside = [&](const std::string& kind, const std::string& name,
                             const Tensor& values) {
    arrays[kind + "/" + name] = values;
    graph.constants.erase(name);
    graph.inputs.push_back(
        {name, model.constants.at(name).type(), model.constants.at(name).shape()});
  };
  for (size_t w = 0; const Weight& weight : profile.structure.weights) {
    const WeightPlan& planned = plan.weights[w++];
    if (planned.is_float()) continue;
    set_aside("weight", weight.name,
              Tensor::Integers(StorageType(planned.format.bits, true), weight.shape,
                               parameters.weights.at(weight.name)));
    if (profile.omits_block_scales && planned.format.block_size > 0)
      arrays[ScaleKey(weight)] = Tensor::Floats({std::ssize(planned.scales)}, planned.scales);
  }
  for (const auto& [name, bias] : parameters.biases) set_aside("bias", name, bias);
  for (const auto& [name, values] : Tensors(graph.constants)) {
    if (values.byte_size() >= kLeastArrayBytes) set_aside("constant", name, values);
  }
  arrays["graph"] = AsTensor(WriteOnnx(graph));
  if (plan.program) arrays["program"] = AsTensor(ProgramText(profile.structure, plan));
  if (written.contains("model.tflite")) arrays["tflite"] = AsTensor(written.at("model.tflite"));
  if (written.contains(tflite::kVelaFile)) arrays["vela"] = AsTensor(written.at(tflite::kVelaFile));
  return WriteNpz(arrays);
}

StoredPlan ReadStoredPlan(const std::filesystem::path& folder) try {
  for (const char* name : {"plan.json", "profile.json", "weights.npz"}) {
    if (std::filesystem::is_regular_file(folder / name)) continue;
    throw InputError("{} has no {}: give the folder that `plan MODEL -o` wrote", folder.string(),
                     name);
  }
  StoredPlan stored{ReadProfile(ReadFile(folder / "profile.json"))};
  stored.target = TargetOf(stored.profile.key);
  Tensors arrays;
  for (const auto& [key, array] : ArrayFile::Open(folder / "weights.npz", "weights.npz")) {
    arrays[key] = array.Rows(0, array.shape().empty() ? 1 : array.shape()[0]);
  }
  const auto array = [&](const std::string& key) -> const Tensor& {
    RequireMatch(arrays.contains(key), key);
    return arrays.at(key);
  };
  const Ints format = array("format").ToInt64s();
  if (format != Ints{kPlanFormat} && format != Ints{kPlanFormatWithScaleArrays})
    throw InputError("weights.npz is of a later format than this release reads");
  const Structure& structure = stored.profile.structure;
  stored.verified = ReadPlan(array("plan").bytes(), stored.profile, stored.target, nullptr);
  ReadScaleArrays(structure, arrays, stored.verified);
  stored.plan =
      ReadPlan(ReadFile(folder / "plan.json"), stored.profile, stored.target, &stored.verified);
  stored.edited = Differences(structure, stored.verified, stored.plan);

  if (arrays.contains("tflite")) stored.tflite = array("tflite").bytes();
  if (arrays.contains("program")) stored.program = array("program").bytes();
  if (arrays.contains("vela")) stored.compiled = array("vela").bytes();
  stored.model = ReadOnnx(array("graph").bytes());
  Model& model = stored.model;
  for (const auto& [key, values] : arrays) {
    if (key.starts_with("constant/")) model.constants[key.substr(key.find('/') + 1)] = values;
  }
  for (size_t w = 0; const Weight& weight : structure.weights) {
    const WeightPlan& planned = stored.verified.weights[w++];
    RequireMatch(!planned.is_float() || model.Constant(weight.name), weight.name);
    if (planned.is_float()) continue;
    const Tensor codes = array("weight/" + weight.name).Cast(Type::kInt32);
    stored.parameters.weights[weight.name].assign(codes.As<int32_t>().begin(),
                                                  codes.As<int32_t>().end());
    const int64_t scales = RoundingFor(stored.target, weight, planned.format).ScaleCount(weight);
    RequireMatch(codes.shape() == weight.shape && std::ssize(planned.scales) == scales,
                 weight.name);
    model.constants[weight.name] = DequantizedWeight(weight, planned.format, codes, planned.scales);
  }
  for (const Layer& layer : structure.layers) {
    RequireMatch(model.graph.Producer(layer.product), layer.name);
    if (layer.bias.empty()) continue;
    const Tensor& bias = array("bias/" + layer.bias);
    stored.parameters.biases[layer.bias] = bias;
    const std::vector<float> scales = BiasScales(layer, stored.verified);
    RequireMatch(bias.shape() == Shape{structure.weights[layer.weight].channels()} &&
                     scales.empty() == (bias.type() == Type::kFloat),
                 layer.bias);
    model.constants[layer.bias] = Dequantized(bias, scales);
  }
  std::erase_if(model.inputs, [&](const Port& input) { return model.Constant(input.name); });
  return stored;
} catch (const Json::exception& error) {
  throw InputError("plan.json is damaged: {}", error.what());
}

}  // namespace quantplan
