// The steps of Prepare that read the samples and their labels. They throw InputError.
#pragma once

#include "src/pipeline/prepare.h"

namespace quantplan {

// The model's inputs, with the sizes that the request gives them.
std::vector<Port> SizedInputs(const Model& model, const Request& request);

// Splits the samples. Returns all of the calibration data, shuffled.
Samples ReadSamples(const Request& request, const std::vector<Port>& ports, PlanningInputs& inputs);

// The largest sample, repeated or cut to fill the shapes that the request gives.
Tensors SizingFeed(const Samples& samples, const std::vector<Port>& inputs, const Request& request);

// For a model with random operators, gives each sample draws of its own.
void ChooseDraws(PlanningInputs& inputs);

void ReadEvalLabels(const Request& request, PlanningInputs& inputs);

}  // namespace quantplan
