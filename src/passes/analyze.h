// The passes that build a Structure. Analyze runs them in the order in which they are declared.
#pragma once

#include "src/passes/pins.h"
#include "src/passes/structure.h"
#include "src/runtime/session.h"
#include "src/targets/target.h"

namespace quantplan {

// What a target or the user adds to the operators' own rules for grids.
struct GridPolicy {
  bool products_write_integers = false;
  bool integer_io = false;
  Names shares_grid;
  bool ties_tables = false;  // Whether a dense layer's weights may be an embedding table too.
  bool stores_scaled_constants = false;  // Whether constants that are scaled at run time count.
};

// Whether a tensor has no values because an input is empty, as a cache is before the first step.
// Nothing then tells its range, so what reads it stays float.
bool IsLeftEmpty(const std::string& tensor, const Model& model, const Trace& trace);

// Fills steps, layers and weights, joining each operator with its bias and activation.
void JoinSteps(const Model& model, const Trace& trace, Structure& structure,
               const GridPolicy& policy = {});

// Fills activations and grids: decides what is quantized, and what shares a grid.
void AssignGrids(const Model& model, const Trace& trace, Structure& structure,
                 const GridPolicy& policy = {});

// An explicit sign wins; else the operator's rule derives it from the parents'.
void PropagateSigns(const Model& model, const std::vector<Pin>& pins, Structure& structure);

// Reorders the steps to lower the peak of live activations, those on a grid taken at 8 bits.
void Schedule(const Model& model, Structure& structure);

// Fills the live sets.
void ComputeLiveness(const Model& model, Structure& structure);

// Puts the model's nodes in the order of the steps.
void OrderNodes(const Structure& structure, Model& model);

// `batch` is the number of samples in the run that gave the trace.
Structure Analyze(Model& model, const Trace& trace, int batch, const std::vector<Pin>& pins,
                  const GridPolicy& policy = {});

// Completes a structure for a target: the kind, blocks and padding of each weight, which tensors
// of a grid are rounded, and why each float step is so. Throws InputError if a tensor is too large.
void FitToTarget(const Model& model, const Target& target, int64_t block_size,
                 Structure& structure);

// The part of that which sets Grid::symmetric.
void MarkSymmetricGrids(const Target& target, Structure& structure);

// Gives 16-bit scales to the blocks of each weight whose magnitudes suit float16.
void NarrowBlockScales(const Model& model, Structure& structure);

// The index of each activation, by name.
std::map<std::string, int> IndexActivations(const Structure& structure);

}  // namespace quantplan
