// Fitting stored arrays to a model's inputs: by name, by shape and by type.
#pragma once

#include <optional>

#include "src/data/file_kind.h"
#include "src/data/npy.h"
#include "src/model/model.h"

namespace quantplan {

bool IsFloating(Type type);

// The samples that one run takes, going by the declared shapes alone.
int FixedBatch(const std::vector<Port>& inputs);
// The same, where the data stores each run's inputs whole. That marks the first axis as part of a
// sample, unless there are the four axes of a batch of images.
int BatchOfWholeInputs(const std::vector<Port>& inputs);

// The array for each input, in their order. Keys that name no input are not read.
std::vector<ArrayFile> ArraysFor(const std::vector<Port>& inputs, const InputFile& file,
                                 FileKind kind);

bool Fits(const Shape& shape, const Shape& declared);
// The shape under which the values of one sample are a batch of one for the input. Axes of size 1
// may be missing or misplaced, since they move no value.
std::optional<Shape> AsBatchOfOne(const Shape& sample, const Shape& declared);
// A sentence on how to transpose an image to the declared layout, or nothing.
std::string LayoutHint(const Shape& stored, const Shape& declared);

// The values in the input's type. Throws InputError on one that is not finite or does not fit, and
// names its sample if the rows are samples that start at `first_row`.
Tensor CastChecked(const Tensor& stored, const Port& input, const std::string& label,
                   std::optional<int64_t> first_row = {});

}  // namespace quantplan
