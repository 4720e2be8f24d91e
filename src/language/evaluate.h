// Runs a quantized GGUF model beside the float one.
#pragma once

#include "src/language/language_model.h"
#include "src/measure/accuracy.h"

namespace quantplan {

// As llama-perplexity does, this scores the second half of each window, where tokens have context.
// `tensors` are all of the quantized model's. Values are those with float inputs to its layers, and
// bounds hold with rounded ones too.
Accuracy EvaluateOnText(const LanguageModel& model, const gguf::StoredTensors& tensors,
                        const Samples& windows, const Inference& inference);

}  // namespace quantplan
