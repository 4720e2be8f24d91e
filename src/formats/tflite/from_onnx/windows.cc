// Convolutions and pools. One spatial axis is treated as an image one row high.
#include <algorithm>
#include <format>
#include <set>

#include "src/formats/tflite/from_onnx/site.h"
#include "src/passes/window.h"

namespace quantplan::tflite::from_onnx {
namespace {

using schema::Padding;

// A node's window over height and width, and the sizes that it goes between.
struct Sliding : Window {
  Sliding(const Site& s, const Ints& kernel_shape)
      : Window(s.node(), kernel_shape, s.InShape()),
        layout(ChannelsLast(std::ssize(s.InShape()))),
        from(ShapeIn(layout, s.InShape())),
        to(ShapeIn(layout, s.OutShape())) {
    Require(kernel.size() == 1 || kernel.size() == 2,
            std::format("it has {} spatial axes", kernel.size()));
    Require(std::ranges::min(Pads()) >= 0, "its padding is negative");
    const auto auto_pad = s.node().Get<std::string>("auto_pad", "NOTSET");
    Require(auto_pad != "VALID" || std::ranges::max(Pads()) == 0, "it has both VALID and pads");
    // Runtimes differ on where the windows start if SAME leaves two or more elements unread.
    if (auto_pad.starts_with("SAME") && !s.node().Is("ConvTranspose")) {
      for (size_t i = 0; i < kernel.size(); ++i) {
        Require((s.InShape()[i + 2] - 1) % strides[i] <= Extent(i),
                "its SAME padding would be negative");
      }
    }
    if (kernel.size() == 2) return;
    for (Ints* sizes : {&kernel, &strides, &dilations}) sizes->insert(sizes->begin(), 1);
    for (Ints* pads : {&begin, &end}) pads->insert(pads->begin(), 0);
  }

  // How far the last window reaches past the input. It is not `end` if strides leave some unread,
  // or with ceil_mode.
  [[nodiscard]] int64_t Overhang(int i) const {
    return std::max<int64_t>(0, (to[i + 1] - 1) * strides[i] + Extent(i) - begin[i] - from[i + 1]);
  }
  [[nodiscard]] Ints Before() const { return {0, begin[0], begin[1], 0}; }
  [[nodiscard]] Ints After() const { return {0, Overhang(0), Overhang(1), 0}; }

  // Whether TFLite's SAME puts the windows in the same places. It makes one for each stride, and
  // puts the smaller half of the padding first.
  [[nodiscard]] bool IsSame() const {
    return std::ranges::all_of(Ints{0, 1}, [&](int64_t i) {
      const int64_t count = (from[i + 1] + strides[i] - 1) / strides[i];
      const int64_t total =
          std::max<int64_t>(0, (count - 1) * strides[i] + Extent(i) - from[i + 1]);
      return to[i + 1] == count && begin[i] == total / 2;
    });
  }
  [[nodiscard]] bool IsPadded() const { return Before() != Ints(4) || After() != Ints(4); }

  template <typename Options>
  Options& Describe(Operator& op, bool same) const {
    auto& options = op.Edit<Options>();
    options.padding = same ? Padding::SAME : Padding::VALID;
    options.stride_h = static_cast<int>(strides[0]);
    options.stride_w = static_cast<int>(strides[1]);
    return options;
  }

  Layout layout;
  Shape from, to;  // As [N, H, W, C].
};

Ints KernelOf(const Site& s) { return {s.InShape(1).begin() + 2, s.InShape(1).end()}; }

// The weights as four axes, in TFLite's order.
int Filters(Site& s, const Sliding& window, const Ints& order) {
  Require(s.Data(1), "its weights are not constants");
  const Shape shape = {s.InShape(1)[0], s.InShape(1)[1], window.kernel[0], window.kernel[1]};
  return s.Parameter(s.node().inputs[1], Permuted(s.Data(1)->Reshaped(shape), order));
}

// LiteRT's convolutions cannot do without one.
int Bias(Site& s) {
  if (s.Has(2)) return s.Parameter(s.node().inputs[2], s.Fixed(2));
  return s.ZeroBias(s.OutShape()[1]);
}

void Convolve(Site& s) {
  const Sliding window(s, KernelOf(s));
  const bool same = window.IsPadded() && window.IsSame();
  int x = s.In(0, window.layout);
  if (!same) x = s.Pad(Op::PAD, x, window.Before(), window.After());

  const auto dilate = [&](auto& options) {
    options.dilation_h = static_cast<int>(window.dilations[0]);
    options.dilation_w = static_cast<int>(window.dilations[1]);
  };
  const int64_t groups = s.node().Int("group", 1);
  if (groups > 1 && groups == window.from[3]) {
    const int filters = Filters(s, window, {1, 2, 3, 0});
    s.Out(s.Emit(Op::DEPTHWISE_CONV_2D, {x, filters, Bias(s)}, window.to), window.layout);
    auto& options = window.Describe<schema::DepthwiseT>(s.last(), same);
    options.multiplier = static_cast<int>(window.to[3] / groups);
    dilate(options);
  } else {
    const int filters = Filters(s, window, {0, 2, 3, 1});
    s.Out(s.Emit(Op::CONV_2D, {x, filters, Bias(s)}, window.to), window.layout);
    dilate(window.Describe<schema::ConvT>(s.last(), same));
  }
}

// Padding here is what is cut from the full result. What SAME cannot cut, a SLICE does.
void ConvolveTransposed(Site& s) {
  const Node& node = s.node();
  const Sliding window(s, KernelOf(s));
  Require(node.Int("group", 1) == 1, "it has groups");
  Require(window.dilations == Ints{1, 1}, "it is dilated");
  Ints extra = node.Get("output_padding", Ints{});
  extra.insert(extra.begin(), 2 - extra.size(), 0);
  const auto auto_pad = node.Get<std::string>("auto_pad", "NOTSET");
  const bool implied = auto_pad.starts_with("SAME") || node.attributes.contains("output_shape");

  Ints cut(4);
  Shape uncut = window.to;
  bool same = true;
  for (const int i : {0, 1}) {
    const int64_t stride = window.strides[i];
    const int64_t full = (window.from[i + 1] - 1) * stride + window.kernel[i];
    const int64_t total = std::max<int64_t>(0, full + extra[i] - window.to[i + 1]);
    cut[i + 1] = window.begin[i];
    if (implied) cut[i + 1] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    uncut[i + 1] = std::max(full, cut[i + 1] + window.to[i + 1]);
    Require(uncut[i + 1] < full + stride, "its result is longer than its strides explain");
    same = same && window.to[i + 1] == window.from[i + 1] * stride &&
           cut[i + 1] == std::max<int64_t>(0, window.kernel[i] - stride) / 2;
  }
  if (same) uncut = window.to;

  const int x = s.In(0, window.layout);
  const int filters = Filters(s, window, {1, 2, 3, 0});
  const int y = s.Emit(Op::TRANSPOSE_CONV, {s.Integers(uncut), filters, x, Bias(s)}, uncut);
  window.Describe<schema::TransposeConvT>(s.last(), same);
  s.Out(s.Slice(y, cut, window.to), window.layout);
}

int EmitPool(Site& s, Op code, int x, const Sliding& window, bool same) {
  Require(window.dilations == Ints{1, 1}, "it is dilated");
  const int y = s.Emit(code, {x}, window.to);
  auto& options = window.Describe<schema::PoolT>(s.last(), same);
  options.height = static_cast<int>(window.kernel[0]);
  options.width = static_cast<int>(window.kernel[1]);
  return y;
}

bool IsNeverNegative(const std::string& tensor, const Source& source) {
  Names open = {tensor};
  std::set<std::string> seen;
  while (!open.empty()) {
    const Node* node = source.model.graph.Producer(open.back());
    open.pop_back();
    if (!node) return false;
    if (!seen.insert(node->name).second) continue;
    if (node->Is("Concat") || node->Is("MaxPool") || node->Is("Transpose")) {
      open.insert(open.end(), node->inputs.begin(), node->inputs.end());
    } else if (node->Is("Clip")) {
      const float low = source.Scalar(node->Input(1)).value_or(-1);
      if (low < 0 || (!node->Input(2).empty() && source.Scalar(node->Input(2)) < 0)) return false;
    } else if (!node->Is("Relu") && !node->Is("Sigmoid")) {
      return false;
    }
  }
  return true;
}

// The padding must never be the maximum, and minus infinity would ruin the grid. So it is zero if
// the input is never below that, and else copies of elements that are in the same window.
int PadForMaximum(Site& s, int x, const Sliding& window) {
  const Ints before = window.Before();
  const Ints after = window.After();
  if (IsNeverNegative(s.node().inputs[0], s.source())) return s.Pad(Op::PAD, x, before, after);
  for (const int i : {1, 2}) {
    const int64_t widest = std::max(before[i], after[i]);
    if (2 * widest > window.kernel[i - 1] || widest > window.from[i])
      return s.Replicate(x, before, after);
  }
  const int padded = s.Pad(Op::MIRROR_PAD, x, before, after);
  s.last().Edit<schema::MirrorPadT>().symmetric = true;
  return padded;
}

void MaxPool(Site& s) {
  const Sliding window(s, s.node().Get("kernel_shape", Ints{}));
  const bool same = window.IsPadded() && window.IsSame();
  int x = s.In(0, window.layout);
  if (window.IsPadded() && !same) x = PadForMaximum(s, x, window);
  s.Out(EmitPool(s, Op::MAX_POOL_2D, x, window, same), window.layout);
}

// By position in the result: the window's area, over the number of elements that the node counts.
Tensor AreaOverCount(const Sliding& window, bool counts_padding) {
  const auto ratio = [&](int i, int64_t position) {
    const int64_t start = position * window.strides[i] - window.begin[i];
    const int64_t low = counts_padding ? start : std::max<int64_t>(start, 0);
    const int64_t limit = window.from[i + 1] + (counts_padding ? window.end[i] : 0);
    const int64_t count = std::min(start + window.kernel[i], limit) - low;
    Require(count > 0, "a window holds only padding");
    return static_cast<float>(window.kernel[i]) / static_cast<float>(count);
  };
  const Tensor ratios(Type::kFloat, {window.to[1], window.to[2], 1});
  for (int64_t i = 0; i < ratios.size(); ++i)
    ratios.floats()[i] = ratio(0, i / window.to[2]) * ratio(1, i % window.to[2]);
  return ratios;
}

// SAME leaves its padding out of the count, and a PAD's zeros are counted. Where the node does
// neither, a product corrects the borders.
void AveragePool(Site& s) {
  const Sliding window(s, s.node().Get("kernel_shape", Ints{}));
  const bool counts_padding = s.node().Int("count_include_pad", 0) != 0 && window.Pads() != Ints(4);
  const int x = s.In(0, window.layout);
  if (window.IsPadded() && window.IsSame() && !counts_padding)
    return s.Out(EmitPool(s, Op::AVERAGE_POOL_2D, x, window, true), window.layout);

  const int padded = s.Pad(Op::PAD, x, window.Before(), window.After());
  int y = EmitPool(s, Op::AVERAGE_POOL_2D, padded, window, false);
  const Tensor ratios = AreaOverCount(window, counts_padding);
  if (std::ranges::count(ratios.floats(), 1) != ratios.size())
    y = s.Binary(Op::MUL, y, s.Floats(ratios));
  s.Out(y, window.layout);
}

}  // namespace

Rules WindowRules() {
  const auto last = Rule::Tied(Tie::kChannelsLast);
  return {
      {"AveragePool", {AveragePool, last}},
      {"Conv", {Convolve, last}},
      {"ConvTranspose", {ConvolveTransposed, last}},
      {"MaxPool", {MaxPool, last}},
  };
}

}  // namespace quantplan::tflite::from_onnx
