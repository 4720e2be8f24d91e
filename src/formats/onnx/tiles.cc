// Before:  x -> Conv(W, b) -> y
// After:   x -> Slice -> Conv(Slice(W) * mask) -> ADC, for each row of tiles;   their Sum, b -> y
//
// A row of tiles takes a run of each channel's weights. The slice has the inputs that the run
// touches, and the mask drops the taps that belong to its neighbours.
#include <algorithm>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>
#include <numeric>

#include "src/base/json_text.h"
#include "src/export/parameters.h"
#include "src/formats/onnx/qdq.h"

namespace quantplan {
namespace {

constexpr int kBins = 48;
constexpr double kReach = 1.5;  // Of the histograms, as a multiple of the converter's range.

class Splitter {
 public:
  Splitter(Model& model, int writer) : model_(model), fresh_(model), writer_(writer) {}

  std::vector<std::pair<std::string, std::string>> Split(const Node& node, const Weight& weight,
                                                         const ConverterPlan& converter) {
    stem_ = node.name + "/tile";
    const bool conv = node.Is("Conv");
    Shape by_channel(conv ? weight.shape.size() - 1 : 1, 1);
    by_channel[0] = weight.channels();
    const int64_t columns = std::ssize(converter.scales) / converter.row_tiles;
    const CodeRange integers{converter.bits};
    const std::string low = Constant(Tensor::Scalar(static_cast<float>(integers.low())));
    const std::string high = Constant(Tensor::Scalar(static_cast<float>(integers.high())));
    std::vector<std::pair<std::string, std::string>> sums;
    Names terms;
    for (int64_t row = 0; row < converter.row_tiles; ++row) {
      Tensor scales(Type::kFloat, by_channel);
      for (int64_t c = 0; c < weight.channels(); ++c) {
        scales.floats()[c] = converter.scales[row * columns + c / converter.tile_columns];
      }
      const std::string scale = Constant(scales);
      const std::string sum =
          PartialSum(node, weight, row * converter.tile_rows, converter.tile_rows);
      const std::string code =
          Emit("Clip", {Emit("Round", {Emit("Div", {sum, scale})}), low, high});
      sums.emplace_back(sum, terms.emplace_back(Emit("Mul", {code, scale})));
    }
    if (const std::string bias = node.Input(2); !bias.empty()) {
      terms.push_back(conv ? Emit("Reshape", {bias, Constant(Tensor::Int64s(by_channel))}) : bias);
    }
    nodes.push_back({"Sum", terms, node.outputs, {}, node.name});
    return sums;
  }

  std::vector<Node> nodes;

 private:
  std::string Constant(const Tensor& value) {
    return model_.constants.emplace(fresh_(std::format("{}/{}", stem_, count_++)), value)
        .first->first;
  }

  std::string Emit(const std::string& op, Names inputs,
                   std::map<std::string, Attribute> attributes = {}) {
    const std::string name = fresh_(std::format("{}/{}", stem_, count_++));
    return nodes
        .emplace_back(op, std::move(inputs), Names{name}, std::move(attributes),
                      fresh_(name + "/" + op))
        .outputs[0];
  }

  std::string Slice(const std::string& tensor, int64_t axis, int64_t begin, int64_t end) {
    // ONNX Runtime would put a Q and a DQ of its own behind a Slice, and fail on them if signed.
    if (writer_ > 1) {
      Ints indices(end - begin);
      std::iota(indices.begin(), indices.end(), begin);
      return Emit("Gather", {tensor, Emit("Constant", {}, {{"value_ints", indices}})},
                  {{"axis", axis}});
    }
    const auto list = [&](int64_t value) { return Constant(Tensor::Int64s({value})); };
    return Emit("Slice", {tensor, list(begin), list(end), list(axis)});
  }

  std::string PartialSum(const Node& node, const Weight& weight, int64_t first, int64_t count) {
    const int64_t inputs = weight.shape[weight.block_axis()];
    const int64_t taps = weight.elements() / (inputs * weight.channels());
    std::string x = node.inputs[0], w = node.inputs[1];
    int64_t begin = 0, end = inputs;
    if (node.Int("group", 1) == 1) {
      begin = first / taps;
      end = std::min(inputs, (first + count - 1) / taps + 1);
      x = Slice(x, node.Is("Conv") ? 1 : -1, begin, end);
      w = Slice(w, weight.block_axis(), begin, end);
    }
    if (node.Is("Conv")) {
      Shape shape(weight.shape.begin() + 1, weight.shape.end());
      shape[0] = end - begin;
      const Tensor mask(Type::kFloat, shape);
      for (int64_t k = begin * taps; float& keep : mask.floats()) {
        keep = k >= first && k < first + count ? 1 : 0;
        ++k;
      }
      w = Emit("Mul", {w, Constant(mask)});
    }
    return Emit(node.op, {x, w}, node.attributes);
  }

  Model& model_;
  NameSource fresh_;
  int writer_;
  std::string stem_;
  int count_ = 0;
};

// Adds a tensor of sums to the histograms of one row of tiles.
void Count(const Tensor& sums, bool conv, const ConverterPlan& converter, int64_t first_tile,
           std::vector<std::vector<int64_t>>& counts) {
  const int64_t channels = conv ? sums.shape()[1] : sums.shape().back();
  const int64_t plane = conv ? ElementCount(std::span(sums.shape()).subspan(2)) : 1;
  for (int64_t i = 0; const float sum : sums.floats()) {
    const int64_t tile = first_tile + i++ / plane % channels / converter.tile_columns;
    const double share = sum / (kReach * converter.scales[tile] * std::exp2(converter.bits - 1));
    if (std::isfinite(share))
      ++counts[tile]
              [std::lround(std::clamp(std::floor((share + 1) / 2 * kBins), 0.0, kBins - 1.0))];
  }
}

}  // namespace

TileTensors SplitIntoTiles(const Structure& structure, const Plan& plan, Model& model) {
  std::map<std::string, size_t> converter_of;
  for (size_t c = 0; c < plan.converters.size(); ++c)
    converter_of[structure.layers[plan.converters[c].layer].name] = c;
  Splitter splitter(model, plan.onnx.writer);
  TileTensors tensors(plan.converters.size());
  for (const Node& node : model.graph.nodes()) {
    const auto found = converter_of.find(node.name);
    if (found == converter_of.end()) {
      splitter.nodes.push_back(node);
      continue;
    }
    const ConverterPlan& converter = plan.converters[found->second];
    tensors[found->second] = splitter.Split(
        node, structure.weights[structure.layers[converter.layer].weight], converter);
  }
  model.SetNodes(std::move(splitter.nodes));
  return tensors;
}

std::string TileHistograms(const Model& model, const Structure& structure, const Plan& plan,
                           const Parameters& parameters, const Samples& samples) {
  Plan digital = plan;
  digital.converters.clear();
  Model tiled = ToQdq(model, structure, digital, parameters);
  const TileTensors tensors = SplitIntoTiles(structure, plan, tiled);
  Names wanted;
  std::vector<std::vector<std::vector<int64_t>>> before, after;
  for (size_t c = 0; c < tensors.size(); ++c) {
    for (const auto& [sum, converted] : tensors[c]) wanted.insert(wanted.end(), {sum, converted});
    before.emplace_back(plan.converters[c].scales.size(), std::vector<int64_t>(kBins));
  }
  after = before;
  const Session session(Extract(tiled, {}, wanted));
  for (int run = 0; run < samples.size(); ++run) {
    const Tensors values = session.Run(samples[run]);
    for (size_t c = 0; const ConverterPlan& converter : plan.converters) {
      const bool conv = structure.layers[converter.layer].op == "Conv";
      for (int64_t tile = 0; const auto& [sum, converted] : tensors[c]) {
        Count(values.at(sum), conv, converter, tile, before[c]);
        Count(values.at(converted), conv, converter, tile, after[c]);
        tile += std::ssize(converter.scales) / converter.row_tiles;
      }
      ++c;
    }
  }
  nlohmann::json tiles = nlohmann::json::array();
  for (size_t c = 0; const ConverterPlan& converter : plan.converters) {
    const size_t columns = converter.scales.size() / converter.row_tiles;
    for (size_t t = 0; t < converter.scales.size(); ++t) {
      const double range = converter.scales[t] * std::exp2(converter.bits - 1);
      tiles.push_back({{"layer", structure.layers[converter.layer].name},
                       {"row", t / columns},
                       {"column", t % columns},
                       {"adc_range", range},
                       {"low", -kReach * range},
                       {"high", kReach * range},
                       {"before", before[c][t]},
                       {"after", after[c][t]}});
    }
    ++c;
  }
  return JsonText(
      nlohmann::json{
          {"format", 1}, {"samples", samples.size() * samples.batch()}, {"tiles", tiles}},
      -1);
}

}  // namespace quantplan
