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

// Throws InputError if the graph's memory or results on a microcontroller cannot be worked out.
void RequireStaticGraph(const Subgraph& graph);

// Rewrites the operators that TFLite Micro would compute wrongly or refuse. Shapes must be fixed.
void AvoidFaultyKernels(Subgraph& graph, Runtime runtime);

struct Options {
  bool integer_io = false;
  Runtime runtime = Runtime::kLiteRt;
  bool avoids_floats = false;  // Whether the target has none.
  bool by_first_rules = false;
  bool by_second_rules = false;
};

// Runs the placement pass, and puts a QUANTIZE or DEQUANTIZE wherever a tensor has to change grid.
// The tensors stay float32 until there is a plan, so for now these operators only copy. The result
// has the graph's tensors and operators, in their order.
Dataflow PlaceConversions(Subgraph& graph, const Options& options);

struct Blueprint {
  File file;
  Options options;
  Dataflow placement;
  Links links;
};

// The steps, layers and grids of a blueprint's simulation, whose shapes are in the trace.
Structure Describe(const Blueprint& blueprint, const Model& model, const Trace& trace, int batch,
                   const Target& target);

// The operators' kernels, in the structure's order of steps, and the file's names for its tensors.
Deployment DescribeDeployment(const Blueprint& blueprint, const Structure& structure, int batch);

Names WarningsOf(const Blueprint& blueprint, const Deployment& deployment);

// Writes each operator of a quantized graph that its runtime lacks with others that it has.
void SpellOutMissingKernels(Subgraph& graph, Runtime runtime);

}  // namespace quantplan::tflite
