// The passes over a float TFLite graph, in the order in which they run.
#pragma once

#include <string_view>

#include "src/formats/tflite/file.h"
#include "src/formats/tflite/kernels.h"
#include "src/formats/tflite/lower.h"
#include "src/formats/tflite/tflite.h"

namespace quantplan::tflite {

// Parses and checks a file, and takes its first graph as far as Simplify. Throws InputError.
File OpenFloatFile(std::string_view bytes);

// Throws InputError if the graph computes on quantized tensors. Its weights may be quantized.
void RefuseQuantized(const Subgraph& graph);

// Turns float16, integer and sparse weights into dense float32.
void WidenConstants(Subgraph& graph);

// Rewrites operators into the forms that quantize best. What the graph computes stays the same.
void Simplify(Subgraph& graph);

// Replaces what depends on constants alone by its value. With `fix_shapes`, every tensor gets the
// shape that it has for this sample, and what depends on shapes is replaced too.
void Freeze(Subgraph& graph, const Tensors& sample, bool fix_shapes);

struct Options {
  bool integer_io = false;
  Runtime runtime = Runtime::kLiteRt;
};

// What runs on integers, and which tensors share a grid.
struct Placement {
  // By operator. A conversion is not on integers, and has no obstacle.
  std::vector<bool> on_integers;
  Names obstacles;
  // By tensor: the one whose rounding sets its grid, or kAbsent if it is float.
  std::vector<int> grid_of;
  Names why;
};

// Puts a QUANTIZE or DEQUANTIZE wherever a tensor has to change grid. The tensors stay float32
// until there is a plan, so for now these operators only copy.
Placement Place(Subgraph& graph, const Options& options);

struct Blueprint {
  File file;
  Options options;
  Placement placement;
  Links links;
};

}  // namespace quantplan::tflite
