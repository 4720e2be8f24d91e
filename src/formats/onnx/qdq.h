// Quantized ONNX models, with QuantizeLinear and DequantizeLinear around each quantized tensor.
#pragma once

#include "src/export/quantized_graph.h"

namespace quantplan {

// Places the plan's quantizers, and prints that graph. Its inputs and outputs keep their names and
// types.
Model ToQdq(const Model& model, const Structure& structure, const Plan& plan,
            const Parameters& parameters, WeightSigns signs = WeightSigns::kPortable);

// The same as a runtime has it once it is loaded, with floats for the weights that are for storage
// only. The runtime needs several times the memory to get there by itself.
Model ToLoadedQdq(const Model& model, const Structure& structure, const Plan& plan,
                  const Parameters& parameters, WeightSigns signs = WeightSigns::kPortable);

// The same as it is written to a file, with narrow weights packed and short names for what is new.
Model ToCompactQdq(const Model& model, const Structure& structure, const Plan& plan,
                   const Parameters& parameters, WeightSigns signs, bool integer_ports);

// Takes the Q off each input of such a model and the DQ off each output, where they have one.
Model WithIntegerPorts(Model model);

// Replaces each layer that has converters by its tiles, whose partial sums are clipped and rounded.
// Returns, for each of the plan's converters and each row of tiles, the sums before and after.
using TileTensors = std::vector<std::vector<std::pair<std::string, std::string>>>;
TileTensors SplitIntoTiles(const Structure& structure, const Plan& plan, Model& model);
// For each tile, histograms of its sums on these samples, before and after its converter.
std::string TileHistograms(const Model& model, const Structure& structure, const Plan& plan,
                           const Parameters& parameters, const Samples& samples);

// One for each layer of a model that ToQdq made.
std::vector<Kernel> FindKernels(const Model& quantized, const Structure& structure);

}  // namespace quantplan
