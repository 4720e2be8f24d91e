#include "src/passes/analyze.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "src/base/text.h"
#include "tests/support/checks.h"
#include "tests/support/models.h"

namespace quantplan {
namespace {

struct Analysis {
  Model model;
  Structure structure;

  [[nodiscard]] const Activation& operator[](const std::string& name) const {
    return structure.activations[IndexActivations(structure).at(name)];
  }
  [[nodiscard]] Names Steps() const {
    Names steps;
    for (const Step& step : structure.steps) steps.push_back(Join(step.ops, "+"));
    return steps;
  }
  [[nodiscard]] Names Grids() const {
    Names grids;
    for (const Grid& grid : structure.grids) grids.push_back(Join(grid.tensors, " "));
    return grids;
  }
};

std::vector<Pin> ParsePins(const Names& texts) {
  std::vector<Pin> pins;
  for (const std::string& text : texts) pins.push_back(ParsePin(text));
  return pins;
}

// Of a graph from x to y, whose first axis is the batch.
Analysis AnalyzeText(const std::string& body, const Shape& input, const Shapes& constants,
                     const Names& pins = {}) {
  Model model = ParseModel("g (float[] x) => (float[] y) " + body, RandomTensors(constants));
  const Trace trace = TraceShapes(model, {{"x", RandomTensor(input)}});
  const Structure structure = Analyze(model, trace, static_cast<int>(input[0]), ParsePins(pins));
  return {model, structure};
}

Analysis Residual(const Names& pins = {}) {
  return AnalyzeText(R"({
    [stem] c = Conv <pads = [1, 1, 1, 1]> (x, stem_w, stem_b)
    relu = Relu(c)
    pool = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (relu)
    [branch] side = Conv(pool, branch_w)
    sum = Add(side, pool)
    flat = Flatten(sum)
    [head] product = MatMul(flat, head_w)
    logits = Add(head_b, product)
    y = Softmax(logits)
  })",
                     {2, 3, 4, 4},
                     {{"stem_w", {5, 3, 3, 3}},
                      {"stem_b", {5}},
                      {"branch_w", {5, 5, 1, 1}},
                      {"head_w", {20, 7}},
                      {"head_b", {7}}},
                     pins);
}

// `middle` leads from a, which is unsigned, and s, which is not, to b.
Analysis BetweenLayers(const std::string& middle) {
  return AnalyzeText(
      "<float zero = {0}, float one = {1}, float minus = {-1}, float[4] twice = {1, 1, 2, 2},"
      " int64[8] pads = {0, 0, 1, 1, 0, 0, 1, 1}>"
      "{ c = Conv(x, w)  a = Relu(c)  s = Conv(a, u) " +
          middle + " y = Conv(b, v) }",
      {1, 2, 4, 4}, {{"w", {2, 2, 1, 1}}, {"u", {2, 2, 1, 1}}, {"v", {2, 2, 1, 1}}});
}

TEST_CASE("a layer is joined with its bias and its activation") {
  const Analysis net = Residual();
  CHECK(net.Steps() ==
        Names{"Conv+Relu", "MaxPool", "Conv", "Add", "Flatten", "MatMul+Add", "Softmax"});
  const std::vector<Layer>& layers = net.structure.layers;
  CHECK(Names{layers[0].bias, layers[0].sum, layers[0].output} == Names{"stem_b", "c", "relu"});
  CHECK(Names{layers[2].bias, layers[2].product, layers[2].sum} ==
        Names{"head_b", "product", "logits"});
  CHECK(layers[1].bias.empty());
  CHECK(layers[0].bias_in_accumulator);
  CHECK_FALSE(layers[2].bias_in_accumulator);
  CHECK(net.structure.other_constant_bytes == 0);
}

TEST_CASE("sizes and operations are counted for one sample") {
  const Analysis net = Residual();
  CHECK(net["relu"].elements == 5 * 4 * 4);
  CHECK(net.structure.layers[0].macs == 5 * 4 * 4 * 27);
  CHECK(net.structure.layers[2].macs == 20 * 7);
  const Analysis up = AnalyzeText("{ y = ConvTranspose <strides = [2, 2]> (x, w) }", {1, 3, 4, 4},
                                  {{"w", {3, 5, 2, 2}}});
  CHECK(up.structure.layers[0].macs == 5 * 8 * 8 * 3);
}

TEST_CASE("a sum with a second reader is stored, and shared constants are counted once") {
  const Analysis net = AnalyzeText("{ a = Gemm(x, w, b)  r = Relu(a)  y = Gemm(r, w, a) }", {1, 3},
                                   {{"w", {3, 3}}, {"b", {3}}});
  CHECK(net.Steps() == Names{"Gemm", "Relu", "Gemm"});
  CHECK(net.structure.weights.size() == 1);

  // Weights that two layers read along different axes cannot have one scale a channel.
  const Analysis tied =
      AnalyzeText("{ a = Gemm(x, w)  y = Gemm <transB = 1> (a, w) }", {1, 3}, {{"w", {3, 4}}});
  CHECK(tied.structure.layers.empty());
  CHECK(tied.structure.other_constant_bytes == 3 * 4 * 4);
}

TEST_CASE("a grid is shared through operators that only move values") {
  const Analysis net = Residual();
  CHECK(net.Grids() == Names{"x", "relu pool", "side", "sum flat"});
  CHECK(net["pool"].why == "MaxPool only moves the values of relu");
  CHECK(net["logits"].grid == kNone);
  CHECK(net.structure.layers[1].input_grid == net["relu"].grid);

  const std::map<std::string, bool> shares = {
      {"b = Pad(a, pads)", true},
      {"b = Pad(a, pads, one)", false},
      {"b = Resize(a, , twice)", true},
      {R"(b = Resize <mode = "linear"> (a, , twice))", false},
      {R"(roi = Constant <value_floats = [0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 2.0, 2.0]> ()
          b = Resize <coordinate_transformation_mode = "tf_crop_and_resize",
                      extrapolation_value = -9.0> (a, roi, twice))",
       false},
      {"b = Transpose <perm = [0, 1, 3, 2]> (a)", true},
      {"b = AveragePool <kernel_shape = [2, 2]> (a)", false},
      {"b = Tanh(a)", false}};
  for (const auto& [middle, expected] : shares) {
    CAPTURE(middle);
    const Analysis between = BetweenLayers(middle);
    CHECK(between["b"].grid != kNone);
    CHECK((between["a"].grid == between["b"].grid) == expected);
  }
}

TEST_CASE("what no integer kernel reads stays float") {
  CHECK(BetweenLayers("t = Tanh(s)  u2 = Sigmoid(t)  b = Mul(u2, a)").Grids() ==
        Names{"x", "a", "s", "b", "y"});
  CHECK(BetweenLayers("gate = Sigmoid(s)  b = Mul(gate, a)").Grids() ==
        Names{"x", "a", "s", "gate", "b", "y"});
}

TEST_CASE("a tensor is unsigned only where the operators make it so") {
  const std::map<std::string, bool> never_negative = {
      {"b = Add(a, a)", true},
      {"b = Add(a, s)", false},
      {"b = Mul(a, one)", true},
      {"b = Mul(a, minus)", false},
      {"b = Sub(a, one)", false},
      {"b = Sigmoid(s)", true},
      {"b = Clip(s, zero, one)", true},
      {"b = Clip(s, minus, one)", false},
      {"b = Clip(a, , minus)", false},
      {"b = Pad(a, pads, minus)", false},
      {"b = LeakyRelu(s)", false},
      {"b = GlobalAveragePool(a)", true},
      {"b = Concat <axis = 2> (a, s)", false},
      {R"(b = Resize <mode = "cubic"> (a, , twice))", false}};
  for (const auto& [middle, expected] : never_negative) {
    CAPTURE(middle);
    const Analysis net = BetweenLayers(middle);
    CHECK(net.structure.grids[net["b"].grid].never_negative == expected);
  }
}

TEST_CASE("an explicit sign wins, and its children inherit it") {
  CHECK_FALSE(Residual()["flat"].never_negative);
  const Analysis forced = Residual({"side=u8"});
  CHECK(forced["side"].why_sign == "pinned by side=u8");
  CHECK(forced["flat"].never_negative);

  const Analysis stored = Residual({"pool=s8"});
  CHECK_FALSE(stored["relu"].never_negative);
  CHECK(stored.structure.grids[stored["relu"].grid].signed_storage);
}

// The pinned widths of the residual network's three weights and then its four grids, or 0.
Ints PinnedBits(const Names& texts) {
  static const Structure kStructure = Residual().structure;
  const Pinned pinned = PropagatePins(kStructure, ParsePins(texts));
  Ints bits;
  for (const auto& pins : {pinned.weights, pinned.grids}) {
    for (const std::optional<Pin>& pin : pins) bits.push_back(pin ? pin->bits : 0);
  }
  return bits;
}

TEST_CASE("the last pin wins, a layer's name means its weights, and a grid takes one pin") {
  CHECK(PinnedBits({"*_w=4", "head = float"}) == Ints{4, 4, 32, 0, 0, 0, 0});
  CHECK(PinnedBits({"head=float", "*_w=4"}) == Ints{4, 4, 4, 0, 0, 0, 0});
  CHECK(PinnedBits({"pool=16"}) == Ints{0, 0, 0, 0, 16, 0, 0});
  CHECK(PinnedBits({"pool=16", "relu=4", "pool=4"}) == Ints{0, 0, 0, 0, 4, 0, 0});
  CHECK(PinnedBits({"logits=float"}) == Ints(7, 0));
}

TEST_CASE("a pin that cannot hold is rejected with the cause") {
  CHECK_REJECTS(PinnedBits({"relu=8", "pool=16"}),
                "the pins 'relu=8' and 'pool=16' differ, but relu, pool share one grid");
  CHECK_REJECTS(PinnedBits({"conv*=8"}), "the pin 'conv*=8' matches no layer or tensor");
  CHECK_REJECTS(PinnedBits({"c=8"}), "never stored: its layer writes relu");
  CHECK_REJECTS(PinnedBits({"logits=8"}), "which is not quantized");
  CHECK_REJECTS(PinnedBits({"stem=u8"}), "weights are signed");
  for (const char* text : {"stem", "stem=", "stem=8bits", "stem=u", "stem=half"}) {
    CHECK_REJECTS(ParsePin(text), "write NAME=BITS or NAME=float");
  }
}

TEST_CASE("a tensor lives until its last reader, and a view takes no memory") {
  const Structure structure = Residual().structure;
  Names sets;
  for (const std::vector<int>& live : structure.live) {
    Names names;
    for (const int a : live) names.push_back(structure.activations[a].name);
    sets.push_back(Join(names, " "));
  }
  CHECK(sets == Names{"x relu", "relu pool", "pool side", "pool side sum", "sum", "sum logits",
                      "logits y"});
}

// Seven products, joins and views in a random graph, whose loose ends are joined into y.
Analysis RandomGraph(unsigned seed) {
  std::mt19937 random(seed);
  std::vector<std::pair<std::string, int64_t>> tensors = {{"x", 4}};
  std::set<std::string> unread;
  Shapes weights;
  std::string body;
  for (int i = 0; i < 7; ++i) {
    const std::string name = "t" + std::to_string(i);
    auto [input, width] = tensors[random() % tensors.size()];
    unread.erase(input);
    if (const unsigned kind = random() % 6; kind == 0) {
      body += std::format("{} = Flatten({}) ", name, input);
    } else if (kind == 1) {
      const auto [other, other_width] = tensors[random() % tensors.size()];
      unread.erase(other);
      body += std::format("{} = Concat <axis = 1> ({}, {}) ", name, input, other);
      width += other_width;
    } else {
      // The later ones are narrow, or the peak would be at the end in any order.
      weights["w" + name] = {width, static_cast<int64_t>(1 + random() % (i < 3 ? 60 : 3))};
      width = weights["w" + name][1];
      body += std::format("{0} = MatMul({1}, w{0}) ", name, input);
    }
    tensors.emplace_back(name, width);
    unread.insert(name);
  }
  return AnalyzeText("{" + body + "y = Concat <axis = 1> (" + Join(unread) + ") }", {1, 4},
                     weights);
}

int64_t BytesOf(const Activation& a) { return a.elements * (a.grid == kNone ? 4 : 1); }

// By definition: a buffer counts at a step if it is used both then or before, and then or after.
int64_t PeakOf(const Structure& structure, const std::vector<int>& order) {
  const std::map<std::string, int> index = IndexActivations(structure);
  std::vector<std::set<int>> uses(index.size());
  uses[index.at("x")] = {0};
  for (int time = 0; time < std::ssize(order); ++time) {
    const Step& step = structure.steps[order[time]];
    for (const Names& names : {step.inputs, step.outputs}) {
      for (const std::string& name : names) {
        const int owner = structure.activations[index.at(name)].view_of;
        uses[owner == kNone ? index.at(name) : owner].insert(time);
      }
    }
  }
  std::vector<int64_t> bytes(order.size());
  for (size_t a = 0; a < uses.size(); ++a) {
    if (uses[a].empty()) continue;
    for (int time = *uses[a].begin(); time <= *uses[a].rbegin(); ++time) {
      bytes[time] += BytesOf(structure.activations[a]);
    }
  }
  return std::ranges::max(bytes);
}

// Over every topological order that begins with `order`.
int64_t LeastPeak(const Structure& structure, const std::vector<int>& order) {
  if (order.size() == structure.steps.size()) return PeakOf(structure, order);
  std::set<std::string> written = {"x"};
  for (const int s : order) written.insert(structure.steps[s].outputs[0]);
  const auto is_written = [&](const std::string& name) { return written.contains(name); };
  int64_t least = INT64_MAX;
  for (int s = 0; s < std::ssize(structure.steps); ++s) {
    const Step& step = structure.steps[s];
    if (is_written(step.outputs[0]) || !std::ranges::all_of(step.inputs, is_written)) continue;
    std::vector<int> longer = order;
    longer.push_back(s);
    least = std::min(least, LeastPeak(structure, longer));
  }
  return least;
}

TEST_CASE("the schedule has the least peak of memory over all topological orders") {
  int reordered = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const auto [model, structure] = RandomGraph(seed);
    int64_t peak = 0;
    for (const std::vector<int>& live : structure.live) {
      int64_t bytes = 0;
      for (const int a : live) bytes += BytesOf(structure.activations[a]);
      peak = std::max(peak, bytes);
    }
    std::vector<int> order(structure.steps.size());
    std::iota(order.begin(), order.end(), 0);
    CHECK(PeakOf(structure, order) == peak);
    CHECK(LeastPeak(structure, {}) == peak);

    Names outputs;
    for (const int s : order) {
      outputs.push_back(structure.steps[s].outputs[0]);
      CHECK(model.graph.nodes()[s].outputs[0] == outputs.back());
    }
    reordered += std::ranges::is_sorted(outputs) ? 0 : 1;
  }
  CHECK(reordered >= 5);  // Or the graphs would be too easy to show anything.
}

}  // namespace
}  // namespace quantplan
