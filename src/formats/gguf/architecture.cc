#include "src/formats/gguf/architecture.h"

#include <ggml.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/text.h"

namespace quantplan::gguf {
namespace {

struct Family {
  std::string_view name;
  Rotation::Pairs pairs;
  bool normalizes_heads;
};

constexpr auto kFamilies = std::to_array<Family>({
    {"llama", Rotation::Pairs::kNeighbours, false},
    {"qwen2", Rotation::Pairs::kHalves, false},
    {"qwen3", Rotation::Pairs::kHalves, true},
});

// The keys that start with the architecture's name.
struct FamilyKeys {
  const File& file;
  std::string prefix;

  [[nodiscard]] double Number(const std::string& key, std::optional<double> by_default = {}) const {
    std::optional<double> value = file.Number(prefix + key);
    if (!value) value = by_default;
    if (!value) throw InputError("{} lacks {}{}", file.source().label, prefix, key);
    if (!std::isfinite(*value) || *value < 0) Refuse(key, *value);
    return *value;
  }

  [[nodiscard]] int64_t Count(const std::string& key, std::optional<double> by_default = {}) const {
    constexpr double kLargest = 1 << 20;  // No product of three of them overflows.
    const double count = Number(key, by_default);
    if (count < 1 || count > kLargest) Refuse(key, count);
    return static_cast<int64_t>(count);
  }

  [[noreturn]] void Refuse(const std::string& key, const auto& value) const {
    throw InputError("{} has {}{} = {}, which is not supported", file.source().label, prefix, key,
                     value);
  }
};

const Family& FamilyOf(const File& file) {
  const std::string& label = file.source().label;
  if (file.Number("split.count").value_or(0) > 1)
    throw InputError("{} is one part of a model: join them with llama-gguf-split --merge", label);
  const std::string name = file.Text("general.architecture").value_or("");
  const auto* family = std::ranges::find(kFamilies, name, &Family::name);
  if (family != kFamilies.end()) return *family;
  throw InputError("{} has the architecture '{}', and only {} are supported", label, name,
                   Join(kFamilies | std::views::transform(&Family::name)));
}

// A model that was extended to longer texts turns its pairs more slowly. Linear scaling slows them
// all. YaRN (Peng et al. 2023) leaves the fast ones alone, and blends those between.
void StretchRotation(const FamilyKeys& keys, double base, Rotation& rotation) {
  const std::string scaling = keys.file.Text(keys.prefix + "rope.scaling.type").value_or("linear");
  if (scaling != "none" && scaling != "linear" && scaling != "yarn")
    keys.Refuse("rope.scaling.type", scaling);
  rotation.magnitude = keys.Number("rope.scaling.attn_factor", 1);
  const double factor = keys.Number("rope.scaling.factor", keys.Number("rope.scale_linear", 0));
  if (scaling == "none" || factor == 0) return;

  std::array<float, 2> blended = {-2, -1};  // The first and the last pair of the blend.
  if (scaling == "yarn") {
    constexpr float kFastTurns = 32, kSlowTurns = 1;  // Over the original context.
    const double context =
        keys.Number("rope.scaling.original_context_length", keys.Number("context_length"));
    ggml_rope_yarn_corr_dims(2 * static_cast<int>(rotation.angles.size()),
                             static_cast<int>(context), static_cast<float>(base), kFastTurns,
                             kSlowTurns, blended.data());
    rotation.magnitude *= 1 + 0.1 * std::log(std::max(factor, 1.0));
  }
  const double span = std::max(blended[1] - blended[0], 0.001F);
  for (double pair = 0; double& angle : rotation.angles) {
    const double slowed = std::clamp((pair - blended[0]) / span, 0.0, 1.0);
    angle = std::lerp(angle, angle / factor, slowed);
    ++pair;
  }
}

Rotation ReadRotation(const FamilyKeys& keys, Rotation::Pairs pairs, int64_t head_width) {
  const int64_t turned = keys.Count("rope.dimension_count", head_width);
  if (turned != head_width || turned % 2 != 0) keys.Refuse("rope.dimension_count", turned);
  const double base = keys.Number("rope.freq_base", 10000);
  Rotation rotation{pairs};
  for (int64_t channel = 0; channel < turned; channel += 2) {
    const double depth = static_cast<double>(channel) / static_cast<double>(turned);
    rotation.angles.push_back(std::pow(base, -depth));
  }
  StretchRotation(keys, base, rotation);
  return rotation;
}

}  // namespace

Architecture ReadArchitecture(const File& file) {
  const Family& family = FamilyOf(file);
  const FamilyKeys keys{file, std::string(family.name) + "."};
  if (keys.Number("expert_count", 0) > 0)
    throw InputError("{} is a mixture of experts, which is not supported", file.source().label);
  if (keys.Number("attention.causal", 1) == 0) keys.Refuse("attention.causal", false);

  Architecture model{.blocks = keys.Count("block_count"),
                     .width = keys.Count("embedding_length"),
                     .feed_forward_width = keys.Count("feed_forward_length"),
                     .heads = keys.Count("attention.head_count"),
                     .normalizes_heads = family.normalizes_heads};
  model.key_heads = keys.Count("attention.head_count_kv", model.heads);
  if (model.heads % model.key_heads != 0) keys.Refuse("attention.head_count_kv", model.key_heads);
  model.head_width = keys.Count("attention.key_length", model.width / model.heads);
  model.epsilon = static_cast<float>(keys.Number("attention.layer_norm_rms_epsilon"));
  model.attention_scale = 1 / std::sqrt(model.head_width);
  model.rotation = ReadRotation(keys, family.pairs, model.head_width);
  return model;
}

}  // namespace quantplan::gguf
