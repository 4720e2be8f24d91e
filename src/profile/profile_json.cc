#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "src/base/errors.h"
#include "src/base/json_text.h"
#include "src/base/text.h"
#include "src/passes/analyze.h"
#include "src/profile/profile.h"
#include "src/quantize/block_types.h"

namespace quantplan {

NLOHMANN_JSON_SERIALIZE_ENUM(Metric, {{Metric::kSqnr, "sqnr"}, {Metric::kKl, "kl"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Probe, {{Probe::kHistogram, ""},
                                     {Probe::kAdjoint, "adjoint"},
                                     {Probe::kForward, "forward"},
                                     {Probe::kUnreached, "none"}})
NLOHMANN_JSON_SERIALIZE_ENUM(RoundingMethod, {{RoundingMethod::kNearest, "nearest"},
                                              {RoundingMethod::kCompensated, "compensated"},
                                              {RoundingMethod::kRefitted, "refitted"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Weight, name, shape, axis, layers, readers, kind, block_size,
                                   padding, source_bits, block_scale_bits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Layer, name, op, weight, input, input_grid, bias,
                                   bias_in_accumulator, product, sum, output, macs, output_grid)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Grid, tensors, never_negative, signed_storage, fixed,
                                   also_rounded)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Activation, name, shape, elements, grid, type_bits, is_float,
                                   view_of, why, never_negative, why_sign)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Step, nodes, ops, inputs, outputs, layer, why_float)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepKernel, step, op, widest_bits, operands, results,
                                   scratch_bytes, packed_scratch_bytes, wide_scratch_bytes,
                                   wide_table_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FileTensor, name, transposed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Deployment, on_microcontroller, avoids_floats, batch, kernels,
                                   tensors, transposed_ports, aliases, compressed_bytes,
                                   file_offset, flash_offset, arena_offset, arena_share)

// The library writes an optional value, but does not read one.
void from_json(const nlohmann::json& json, std::optional<Deployment>& deployment) {
  if (!json.is_null()) deployment = json.get<Deployment>();
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Structure, steps, layers, weights, grids, activations, live,
                                   other_constant_bytes, graph_bytes, deployment, gguf_alignment)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ErrorModel, rounding, clipping, power, reference, least, most)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GridWidth, bits, error, model, ranges, errors)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GridProfile, low, high, histogram, widths, model, probe)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ConverterProfile, layer, conversions, row_tiles, tiles)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WeightWidth, bits, error, method, scales, format)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(WeightProfile, largest, largest_sum, widths, factor, power,
                                   probe)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Conversion, has_classes, kl_per_error, noise_per_error,
                                   disagreement_per_root_error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MeasurementKey, model_hash, data_hash, target, metric, effort,
                                   seed, samples, samples_hash, weight_bits, activation_bits,
                                   sign_pins, block_size, integer_io, shapes, data_options,
                                   held_out_a_quarter, target_file, tflite_rules,
                                   channels_by_program, context, onnx_rules, outputs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Profile, temperature, conversion, structure, weights, grids,
                                   largest_biases, converters, notes, warnings, first_warnings,
                                   float_constants)

namespace {

constexpr int kProfileFormat = 1;
constexpr int kProfileFormatWithoutBlockScales = 2;
constexpr int64_t kMostElements = int64_t{1} << 40;

void Require(bool holds, std::string_view what, std::string_view name = "") {
  if (!holds) throw InputError("the profile is damaged: bad {} {}", what, name);
}

template <typename Items>
bool Indexes(int index, const Items& items, int least = 0) {
  return index >= least && index < std::ssize(items);
}

template <typename Widths>
bool Ascend(const Widths& widths) {
  int before = 1;
  return !widths.empty() && std::ranges::all_of(widths, [&](const auto& width) {
    return std::exchange(before, width.bits) < width.bits && width.bits <= 16 && width.error >= 0;
  });
}

bool IsValid(const ErrorModel& m) {
  return m.rounding >= 0 && m.clipping >= 0 && m.power > 0 && m.reference > 0 && m.least > 0 &&
         m.most >= m.least;
}

void Validate(const Deployment& deployment, const Structure& s) {
  const auto is_size = [](int64_t bytes) {
    return bytes > -kMostElements && bytes < kMostElements;
  };
  const auto is_on_grid = [&](int a) {
    return Indexes(a, s.activations) && s.activations[a].grid != kNone;
  };
  for (const StepKernel& kernel : deployment.kernels) {
    Require(Indexes(kernel.step, s.steps) && std::ranges::all_of(kernel.operands, is_on_grid) &&
                std::ranges::all_of(kernel.results, is_on_grid) && is_size(kernel.scratch_bytes) &&
                is_size(kernel.packed_scratch_bytes) && is_size(kernel.wide_scratch_bytes) &&
                is_size(kernel.wide_table_bytes),
            "kernel", kernel.op);
  }
  for (const auto& [name, grid] : deployment.aliases)
    Require(Indexes(grid, s.grids), "alias", name);
  Require(deployment.batch > 0 && deployment.arena_share > 0 &&
              deployment.arena_share < kMostElements && is_size(deployment.file_offset) &&
              is_size(deployment.flash_offset) && is_size(deployment.arena_offset) &&
              (deployment.compressed_bytes.empty() ||
               deployment.compressed_bytes.size() == s.weights.size()),
          "deployment");
}

void Validate(const Structure& s) {
  for (const Weight& weight : s.weights) {
    double elements = 1;
    for (const int64_t size : weight.shape) elements *= size > 0 ? static_cast<double>(size) : NAN;
    Require(Indexes(weight.axis, weight.shape) && elements < kMostElements &&
                weight.shape.size() > 1 && weight.block_size >= 0 && weight.padding >= 0 &&
                weight.padding < kMostElements &&
                (weight.block_scale_bits == 16 || weight.block_scale_bits == kFloatBits) &&
                (weight.source_bits == 16 || weight.source_bits == kFloatBits) &&
                std::ranges::all_of(
                    weight.layers, [&](int l) { return Indexes(l, s.layers); }),
            "weight", weight.name);
  }
  for (const Layer& layer : s.layers) {
    Require(Indexes(layer.weight, s.weights) && Indexes(layer.input_grid, s.grids) &&
                Indexes(layer.output_grid, s.grids, kNone) && layer.macs >= 0,
            "layer", layer.name);
  }
  for (const Grid& grid : s.grids) Require(!grid.tensors.empty(), "grid");
  for (const Activation& a : s.activations) {
    Require(Indexes(a.grid, s.grids, kNone) && Indexes(a.view_of, s.activations, kNone) &&
                a.elements >= 0 && a.elements < kMostElements && a.type_bits >= 0 &&
                a.type_bits <= 64,
            "activation", a.name);
  }
  for (const auto& live : s.live) {
    Require(std::ranges::all_of(live, [&](int a) { return Indexes(a, s.activations); }),
            "live set");
  }
  for (const Step& step : s.steps)
    Require(!step.nodes.empty() && !step.ops.empty() && Indexes(step.layer, s.layers, kNone),
            "step");
  Require(!s.weights.empty() && !s.live.empty() && s.live.size() == s.steps.size() &&
              s.other_constant_bytes >= 0 && s.graph_bytes >= 0 && s.gguf_alignment >= 0 &&
              s.gguf_alignment < kMostElements,
          "structure");
  if (s.deployment) Validate(*s.deployment, s);
}

// Its widths are block types that fit the rows, ascending, and its activations have none.
void ValidateGguf(const Profile& profile) {
  const Structure& s = profile.structure;
  Require(profile.key.context >= kLeastContext && profile.key.context <= kMostContext, "context");
  Require(!s.deployment && profile.converters.empty(), "structure");
  for (size_t w = 0; w < s.weights.size(); ++w) {
    const WeightProfile& weight = profile.weights[w];
    const std::string& name = s.weights[w].name;
    Require(weight.factor >= 0, "measurement of", name);
    auto type = BlockFormats().begin();
    for (const WeightWidth& width : weight.widths) {
      type = std::ranges::find(type, BlockFormats().end(), width.format, &NumberFormat::name);
      Require(type != BlockFormats().end() && type->bits == width.bits && width.error >= 0 &&
                  s.weights[w].shape.back() % type->block_size == 0,
              "measurement of", name);
      ++type;
    }
  }
}

void Validate(const Profile& profile) {
  const Structure& s = profile.structure;
  Validate(s);
  Require(std::ranges::is_sorted(profile.key.weight_bits) &&
              std::ranges::is_sorted(profile.key.activation_bits),
          "order of widths");
  Require(profile.weights.size() == s.weights.size() && profile.grids.size() == s.grids.size() &&
              profile.largest_biases.size() == s.layers.size(),
          "number of measurements");
  Require(s.is_gguf() == (TargetOf(profile.key).file_format == "gguf"), "target",
          profile.key.target);
  if (s.is_gguf()) return ValidateGguf(profile);
  for (size_t w = 0; w < s.weights.size(); ++w) {
    const WeightProfile& weight = profile.weights[w];
    Require(Ascend(weight.widths) && weight.factor >= 0 && weight.largest >= 0 &&
                std::ranges::all_of(weight.widths,
                                    [](const auto& width) {
                                      return !width.scales.empty() &&
                                             std::ranges::min(width.scales) > 0;
                                    }),
            "measurement of", s.weights[w].name);
  }
  const auto is_whole = [](const GridProfile& grid) {
    return Ascend(grid.widths) && IsValid(grid.model) && grid.low <= 0 && grid.high >= 0 &&
           std::ranges::all_of(grid.widths, IsValid, &GridWidth::model);
  };
  for (size_t g = 0; g < s.grids.size(); ++g) {
    Require(is_whole(profile.grids[g]), "measurement of", s.grids[g].tensors[0]);
  }
  for (const auto& [layer, conversions, row_tiles, tiles] : profile.converters) {
    Require(Indexes(layer, s.layers) && conversions > 0 && row_tiles > 0 && !tiles.empty() &&
                tiles.size() % row_tiles == 0 && std::ranges::all_of(tiles, is_whole),
            "converters");
  }
}

// Adds the fields that format 1 has gained, where a profile lacks them.
void AddLaterFields(nlohmann::json& json) {
  json.emplace("samples_hash", "");
  json.emplace("channels_by_program", false);
  json.emplace("tflite_rules", MeasurementKey::kFirstTfliteRules);
  json.emplace("onnx_rules", MeasurementKey::kFirstOnnxRules);
  json.emplace("context", 0);
  json.emplace("outputs", Names{});
  json.emplace("first_warnings", Names{});
  json.emplace("float_constants", nlohmann::json::object());
  json.at("structure").emplace("deployment", nullptr);
  json.at("structure").emplace("gguf_alignment", 0);
  for (nlohmann::json& weight : json.at("structure").at("weights")) {
    weight.emplace("source_bits", kFloatBits);
    weight.emplace("block_scale_bits", kFloatBits);
  }
  json.at("structure").emplace("graph_bytes", json.at("structure").at("other_constant_bytes"));
  for (nlohmann::json& weight : json.at("weights")) {
    for (nlohmann::json& width : weight.at("widths"))
      width.emplace("format", "int" + width.at("bits").dump());
  }
}

}  // namespace

std::string NameOf(RoundingMethod method) { return nlohmann::json(method); }

std::string WriteKey(const MeasurementKey& key) { return JsonText(nlohmann::json(key)); }

bool LooksLikeProfile(std::string_view bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  return Trim(bytes).starts_with('{');
}

std::string WriteProfile(const Profile& profile) {
  nlohmann::json json = profile;
  json.update(profile.key);
  json["format"] = profile.omits_block_scales ? kProfileFormatWithoutBlockScales : kProfileFormat;
  return JsonText(json, -1);
}

std::string WriteStructure(const Structure& structure) {
  return JsonText(nlohmann::json(structure));
}

Profile ReadProfile(std::string_view text) try {
  nlohmann::json json = nlohmann::json::parse(text);
  if (!json.contains("structure")) {
    throw InputError("the model is a JSON file, but not the profile.json that `plan` writes");
  }
  const int format = json.at("format");
  if (format != kProfileFormat && format != kProfileFormatWithoutBlockScales) {
    throw InputError("the profile has format {}, and this release reads {} and {}", format,
                     kProfileFormat, kProfileFormatWithoutBlockScales);
  }
  AddLaterFields(json);
  auto profile = json.get<Profile>();
  json.get_to(profile.key);
  profile.omits_block_scales = format == kProfileFormatWithoutBlockScales;
  Validate(profile);
  MarkSymmetricGrids(TargetOf(profile.key), profile.structure);
  return profile;
} catch (const nlohmann::json::exception& error) {
  throw InputError("the profile is damaged: {}", error.what());
}

}  // namespace quantplan
