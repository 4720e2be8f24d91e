// Resize, in the cases where one of TFLite's three ways to place pixels gives the same result.
#include <algorithm>
#include <cmath>

#include "src/formats/tflite/from_onnx/site.h"

namespace quantplan::tflite::from_onnx {
namespace {

enum class Placing { kAsymmetric, kHalfPixel, kAlignCorners };

// One axis of the resize. Its sums are in float, as the runtimes' are, so that ties fall alike.
struct Stretch {
  float from = 1, to = 1;
  float scale = 1;  // The node's own, which need not be to / from.

  // Where ONNX samples the input for position x of the result.
  [[nodiscard]] float InSource(const std::string& mode, float x) const {
    if (scale == 1) return x;
    if (mode == "asymmetric") return x / scale;
    if (mode == "align_corners") return to == 1 ? 0 : x * (from - 1) / (to - 1);
    if (mode == "tf_half_pixel_for_nn") return (x + 0.5F) / scale;
    if (mode == "pytorch_half_pixel" && to == 1) return 0;
    Require(mode == "half_pixel" || mode == "pytorch_half_pixel", "its coordinates are " + mode);
    return (x + 0.5F) / scale - 0.5F;
  }

  [[nodiscard]] float Step(Placing placing) const {
    return placing == Placing::kAlignCorners && to > 1 ? (from - 1) / (to - 1) : from / to;
  }
  [[nodiscard]] float Linear(Placing placing, float x) const {
    return placing == Placing::kHalfPixel ? (x + 0.5F) * Step(placing) - 0.5F : x * Step(placing);
  }
  [[nodiscard]] float Nearest(Placing placing, float x) const {
    if (placing == Placing::kAlignCorners) return std::round(x * Step(placing));
    return std::floor((placing == Placing::kHalfPixel ? x + 0.5F : x) * Step(placing));
  }
};

float RoundAs(const std::string& rounding, float x) {
  if (rounding == "floor") return std::floor(x);
  if (rounding == "ceil") return std::ceil(x);
  return rounding == "round_prefer_ceil" ? std::floor(x + 0.5F) : std::ceil(x - 0.5F);
}

// Whether TFLite samples each position of an axis where the node does.
bool SamplesAlike(const Node& node, const Stretch& axis, Placing placing) {
  const auto mode = node.Get<std::string>("coordinate_transformation_mode", "half_pixel");
  const auto rounding = node.Get<std::string>("nearest_mode", "round_prefer_floor");
  const bool linear = node.Get<std::string>("mode", "nearest") == "linear";
  const auto inside = [&](float x) { return std::clamp(x, 0.0F, axis.from - 1); };
  const float tolerance = std::min(1e-6F * axis.from, 0.5F);  // A few roundings of a float.
  for (int64_t i = 0; i < static_cast<int64_t>(axis.to); ++i) {
    const auto x = static_cast<float>(i);
    const float exact = axis.InSource(mode, x);
    const float wanted = linear ? exact : RoundAs(rounding, exact);
    const float got = linear ? axis.Linear(placing, x) : axis.Nearest(placing, x);
    if (std::abs(inside(wanted) - inside(got)) > tolerance) return false;
  }
  return true;
}

// By source axis.
std::vector<Stretch> Stretches(const Site& s) {
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < s.InShape().size(); ++i) {
    const auto from = static_cast<float>(s.InShape()[i]);
    const auto to = static_cast<float>(s.OutShape()[i]);
    stretches.push_back({from, to, to / from});
  }
  if (s.Has(3) && s.Fixed(3).size() > 0) return stretches;
  const int64_t rank = std::ssize(stretches);
  for (int i = 0; const int64_t axis : s.node().Get("axes", SourceLayout(rank)))
    stretches[FromStart(axis, rank)].scale = s.Fixed(2).floats()[i++];
  return stretches;
}

// An image that has its channels last in the source too is told by the axes that change.
Ties ResizeTies(const Node& node, const Source& source) {
  const Shape& from = source.ShapeOf(node.inputs[0]);
  const bool as_it_is = from.size() == 4 && from[1] != source.ShapeOf(node.outputs[0])[1];
  const Tie tie = as_it_is ? Tie::kSource : Tie::kChannelsLast;
  return {tie, tie};
}

template <typename Options>
int EmitResize(Site& s, Op code, Placing placing) {
  const int x = s.In(0, s.Chosen());
  const Shape shape = ShapeIn(s.Chosen(), s.OutShape());
  const int y = s.Emit(code, {x, s.Integers({shape[1], shape[2]})}, shape);
  auto& options = s.last().Edit<Options>();
  options.half_pixel = placing == Placing::kHalfPixel;
  options.align_corners = placing == Placing::kAlignCorners;
  return y;
}

void Resize(Site& s) {
  const Node& node = s.node();
  const auto mode = node.Get<std::string>("mode", "nearest");
  Require(mode == "nearest" || mode == "linear", "its mode is " + mode);
  Require(node.Int("antialias", 0) == 0, "it filters against aliasing");
  Require(node.Get<std::string>("keep_aspect_ratio_policy", "stretch") == "stretch",
          "it keeps the aspect ratio");
  const Layout layout = s.Chosen();
  Require(layout.size() == 4, "it has neither one nor two spatial axes");
  const std::vector<Stretch> axes = Stretches(s);
  Require(axes[layout.front()].scale == 1 && axes[layout.back()].scale == 1,
          "it resizes more than height and width");

  for (const Placing placing :
       {Placing::kAsymmetric, Placing::kHalfPixel, Placing::kAlignCorners}) {
    const auto alike = [&](const Stretch& axis) { return SamplesAlike(node, axis, placing); };
    if (!std::ranges::all_of(axes, alike)) continue;
    if (mode == "linear")
      return s.Out(EmitResize<schema::BilinearT>(s, Op::RESIZE_BILINEAR, placing), layout);
    return s.Out(EmitResize<schema::NearestT>(s, Op::RESIZE_NEAREST_NEIGHBOR, placing), layout);
  }
  throw Refusal("TFLite cannot sample the same pixels");
}

}  // namespace

Rules ResizeRules() { return {{"Resize", {Resize, ResizeTies}}}; }

}  // namespace quantplan::tflite::from_onnx
