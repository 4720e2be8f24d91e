#pragma once

#include "src/base/workers.h"
#include "src/formats/gguf/decoder.h"
#include "src/store/tensor_store.h"

namespace quantplan {

// What every step that runs a GGUF model is given.
struct LanguageModel {
  const gguf::File& file;
  const gguf::Decoder& decoder;
  const TensorStore& store;
  const Workers& workers;

  [[nodiscard]] const gguf::StoredTensor& tensor(const std::string& name) const {
    return file.tensors().at(name);
  }
};

}  // namespace quantplan
