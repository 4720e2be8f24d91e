// Which operators work with their channels last, as TFLite's convolutions must.
#pragma once

#include <set>
#include <string>

#include "src/formats/tflite/from_onnx/source.h"

namespace quantplan::tflite::from_onnx {

// For each axis of a TFLite tensor, the axis of the source tensor that it holds, or kUnitAxis.
using Layout = Ints;
inline constexpr int64_t kUnitAxis = -1;  // An axis of size 1 that the source does not have.

Layout SourceLayout(int64_t rank);
// [N, H, W, C], or [N, 1, L, C]. Other ranks have only the source's layout.
Layout ChannelsLast(int64_t rank);

// The layout without its unit axes: the order of the source's axes in memory.
Ints MemoryOrder(Layout layout);
Shape ShapeIn(const Layout& layout, const Shape& source);
// Whether going from one layout to the other shifts only axes of size 1.
bool SameMemory(const Layout& a, const Layout& b, const Shape& source);

// What an operator demands of the layout of its inputs, or gives its results.
enum class Tie {
  kSource,
  kChannelsLast,
  kFree,  // Either, but the same for all of the operator's free tensors.
  kAny,   // Of inputs: it takes them as they come.
};
struct Ties {
  Tie reads = Tie::kFree;
  Tie writes = Tie::kFree;
};

// What has its channels last, by name.
struct LayoutChoice {
  std::set<std::string> nodes;
  std::set<std::string> ports;
};

// Transposes the fewest bytes. `ties` has one entry a node.
LayoutChoice ChooseLayouts(const Source& source, std::vector<Ties> ties);

}  // namespace quantplan::tflite::from_onnx
