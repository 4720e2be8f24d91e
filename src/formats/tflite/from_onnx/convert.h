// From a float ONNX model to a float TFLite file with fixed shapes.
#pragma once

#include <map>
#include <set>
#include <string>

#include "src/formats/tflite/file.h"
#include "src/model/model.h"

namespace quantplan::tflite {

struct Converted {
  // One graph. Its inputs and outputs have the source's order and names.
  File file;
  // The 4-D inputs and outputs that the file has as NHWC.
  std::set<std::string> channels_last;
  // Source tensors that the file lacks, such as the result of a Transpose, and the tensor that
  // holds their values.
  std::map<std::string, std::string> aliases;
  // One for each kind of operator that cannot be converted, as "LSTM (rnn_0 and 1 more)" or
  // "Conv (conv3d_1): it has 3 spatial axes". If there are any, nothing else is set.
  Names obstacles;
};

// The shapes are those that the sample gives. Float16 inputs and outputs become float32, and the
// results of ArgMax and ArgMin int32. Throws InputError if the model does not run on the sample.
Converted ConvertOnnx(Model model, const Tensors& sample);

}  // namespace quantplan::tflite
