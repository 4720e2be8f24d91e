#include "src/export/encodings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "src/base/json_text.h"
#include "src/export/quantized_graph.h"
#include "src/passes/weight_layout.h"
#include "src/report/csv.h"

namespace quantplan {
namespace {

using Json = nlohmann::json;

Json Nested(std::span<const float> values, std::span<const int64_t> shape) {
  if (shape.empty()) return values[0];
  Json list = Json::array();
  const size_t run = values.size() / shape[0];
  for (size_t at = 0; at < values.size(); at += run)
    list.push_back(Nested(values.subspan(at, run), shape.subspan(1)));
  return list;
}

// There, real = scale * (q + offset) for an unsigned q.
std::string Aimet1(const std::vector<QuantizedTensor>& list, const Target& target) {
  Json json = {{"version", "1.0.0"},
               {"activation_encodings", Json::array()},
               {"param_encodings", Json::array()},
               {"excluded_layers", Json::array()}};
  json["quantizer_args"] = {{"activation_bitwidth", target.activations.default_bits.back()},
                            {"param_bitwidth", target.weights.default_bits.back()},
                            {"dtype", "int"},
                            {"is_symmetric", true},
                            {"per_channel_quantization", target.per_channel},
                            {"quant_scheme", "post_training_tf_enhanced"}};
  for (const QuantizedTensor& e : list) {
    const int64_t half = int64_t{1} << (e.format.bits - 1);
    const int64_t offset = -(e.zero_point + (e.integers.is_signed ? half : 0));
    Json entry = {{"name", e.name},
                  {"dtype", "INT"},
                  {"bw", e.format.bits},
                  {"is_sym", offset == -half},
                  {"enc_type", e.format.block_size > 0 ? "PER_BLOCK"
                               : e.scales.size() > 1   ? "PER_CHANNEL"
                                                       : "PER_TENSOR"},
                  {"scale", e.scales},
                  {"offset", std::vector(e.scales.size(), offset)}};
    if (e.format.block_size > 0) entry["block_size"] = e.format.block_size;
    json[e.kind != QuantizedTensor::kActivation ? "param_encodings" : "activation_encodings"]
        .push_back(std::move(entry));
  }
  return JsonText(json);
}

// Version 1.0.0 names no axis, and AIMET finds one only for the weights of a layer. It refuses the
// whole file for a list of scales on any other, such as an LSTM's.
std::vector<QuantizedTensor> WithKnownAxes(std::vector<QuantizedTensor> list,
                                           const Structure& structure, Names& notes) {
  std::set<std::string> of_no_layer;
  for (const Weight& weight : structure.weights) {
    if (weight.layers.empty()) of_no_layer.insert(weight.name);
  }
  const size_t left_out = std::erase_if(list, [&](const QuantizedTensor& e) {
    return e.scales.size() > 1 && of_no_layer.contains(e.name);
  });
  if (left_out > 0) {
    notes.push_back(std::format(
        "AIMET 1.0.0 cannot name the axis of {} weights that belong to no layer, so they are left "
        "out of it. Their values in adjusted_float.onnx are already rounded.",
        left_out));
  }
  return list;
}

std::string Aimet2(const std::vector<QuantizedTensor>& list) {
  Json json = {{"version", "2.0.0"}, {"encodings", Json::array()}};
  for (const QuantizedTensor& e : list) {
    const std::string type = e.format.bits == 2
                                 ? (e.integers.is_signed ? "int2" : "uint2")
                                 : NameOf(StorageType(e.format.bits, e.integers.is_signed, 4));
    Json entry = {{"name", e.name},
                  {"output_dtype", type},
                  {"y_scale", Nested(e.shaped_scales.floats(), e.shaped_scales.shape())}};
    if (e.zero_point != 0)
      entry["y_zero_point"] = e.scales.size() == 1
                                  ? Json(e.zero_point)
                                  : Json(std::vector(e.scales.size(), e.zero_point));
    if (e.scales.size() > 1) entry["axis"] = e.axis;
    if (e.format.block_size > 0) entry["block_size"] = e.format.block_size;
    json["encodings"].push_back(std::move(entry));
  }
  return JsonText(json);
}

// As it loads a model, ONNX Runtime rounds float weights between quantized tensors to 8 bits, with
// one scale. So weights that the overrides cannot hold, as floats or in blocks, get 16 bits there.
std::vector<QuantizedTensor> WideStandIns(const StoredPlan& stored) {
  const Structure& structure = stored.profile.structure;
  const Plan& plan = stored.verified;
  const auto reads_integers = [&](int layer) {
    return !plan.grids[structure.layers[layer].input_grid].is_float();
  };
  std::vector<QuantizedTensor> list;
  for (size_t w = 0; const Weight& weight : structure.weights) {
    const NumberFormat& format = plan.weights[w++].format;
    if (!format.is_float() && format.block_size == 0) continue;
    if (std::ranges::none_of(weight.layers, reads_integers)) continue;
    QuantizedTensor tensor{
        .name = weight.name, .format = FormatOfWidth(16), .integers = {16}, .axis = weight.axis};
    const Matrix rows = ChannelRows(stored.model.constants.at(weight.name), weight.axis);
    for (int64_t c = 0; c < rows.rows; ++c) {
      const float largest = LargestMagnitude(rows.Row(c));
      tensor.scales.push_back(Quantizer::Symmetric(tensor.integers, -largest, largest).scale);
    }
    list.push_back(std::move(tensor));
  }
  return list;
}

// The quantizer derives the biases' scales itself.
std::string RuntimeOverrides(const std::vector<QuantizedTensor>& list) {
  Json json = Json::object();
  for (const QuantizedTensor& e : list) {
    if (e.kind == QuantizedTensor::kBias || e.format.block_size > 0) continue;
    Json& entries = json[e.name];
    for (const float scale : e.scales)
      entries.push_back({{"scale", scale}, {"zero_point", e.zero_point}});
    entries[0]["quant_type"] = std::format(
        "Q{}Int{}", e.integers.is_signed ? "" : "U",
        e.kind == QuantizedTensor::kWeight && e.format.bits <= 4 ? 4 : BitsOf(e.type()));
    if (e.scales.size() > 1) entries[0]["axis"] = e.axis;
  }
  return JsonText(json);
}

std::string LayersCsv(const Structure& structure, const Plan& plan) {
  const auto grid = [&](int g) {
    if (g == kNone || plan.grids[g].is_float()) return std::string("32,,");
    return std::format("{},{},{}", plan.grids[g].format.bits, plan.grids[g].quantizer.scale,
                       plan.grids[g].quantizer.zero_point);
  };
  const auto weight = [&](int w) {
    const Weight& own = structure.weights[w];
    return std::format("{},{},{},{}", CsvText(own.name), plan.weights[w].format.bits,
                       plan.weights[w].format.Bytes(own.stored_elements()),
                       plan.weights[w].scales.size());
  };
  std::string text =
      "layer,op,macs,weight,weight_bits,weight_bytes,weight_scales,input_bits,input_scale,"
      "input_zero_point,output_bits,output_scale,output_zero_point\n";
  for (const Layer& layer : structure.layers) {
    text += std::format("{},{},{},{},{},{}\n", CsvText(layer.name), CsvText(layer.op), layer.macs,
                        weight(layer.weight), grid(layer.input_grid), grid(layer.output_grid));
  }
  for (int w = 0; w < std::ssize(structure.weights); ++w) {
    if (!structure.weights[w].layers.empty()) continue;
    text += std::format("{},,,{},{},{}\n", CsvText(Join(structure.weights[w].readers)), weight(w),
                        grid(kNone), grid(kNone));
  }
  return text;
}

}  // namespace

Files EncodingFiles(const StoredPlan& stored, Names& notes) {
  const Structure& structure = stored.profile.structure;
  std::vector<QuantizedTensor> list = PlaceQuantizers(stored.model, structure, stored.verified,
                                                      stored.parameters, WeightSigns::kAsPlanned)
                                          .tensors;
  // None of these forms has 64-bit biases.
  std::erase_if(list, [](const QuantizedTensor& e) { return e.format.bits > 32; });
  if (std::ranges::any_of(list, [](const QuantizedTensor& e) {
        return e.kind == QuantizedTensor::kActivation && e.format.bits < BitsOf(e.type());
      })) {
    notes.emplace_back(
        "AIMET 2.0.0 and the overrides lack some of the activations' widths. Those have the next "
        "wider type, which clips later.");
  }
  if (std::ranges::any_of(list, [](const QuantizedTensor& e) { return e.format.block_size > 0; }))
    notes.emplace_back("The overrides cannot hold scales for blocks, so those are left out.");
  std::vector<QuantizedTensor> overridden = WideStandIns(stored);
  if (!overridden.empty()) {
    notes.push_back(std::format(
        "The overrides give 16 bits to {} weights that are float or in blocks. ONNX Runtime would "
        "round them to 8 as it loads the model.",
        overridden.size()));
  }
  overridden.insert(overridden.end(), list.begin(), list.end());
  return {{"aimet-1.0.0.encodings", Aimet1(WithKnownAxes(list, structure, notes), stored.target)},
          {"aimet-2.0.0.encodings", Aimet2(list)},
          {"ort-overrides.json", RuntimeOverrides(overridden)},
          {"layers.csv", LayersCsv(structure, stored.verified)}};
}

}  // namespace quantplan
