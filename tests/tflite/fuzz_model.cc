// Part of the test suite, and also a target for libFuzzer: docs/tflite.md has the command.
#include "tests/tflite/fuzz_model.h"

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "src/base/errors.h"
#include "src/formats/tflite/passes.h"

namespace quantplan::tflite {

bool TryModel(std::string_view bytes) {
  File file;
  try {
    file = OpenFloatFile(bytes);
    Lower(file.graphs[0]);
    PlaceConversions(file.graphs[0], {.integer_io = bytes.size() % 8 == 0});
    Lower(file.graphs[0]);
    const File again = ParseFile(SerializeFile(file));
    if (!std::ranges::equal(file.graphs[0].operators, again.graphs[0].operators, {},
                            &Operator::code, &Operator::code))
      throw std::logic_error("the operators changed in writing");
  } catch (const InputError&) {
    return false;
  }
  return true;
}

}  // namespace quantplan::tflite

// The test suite has the solver's entry point already.
#ifdef FUZZ_TFLITE
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  quantplan::tflite::TryModel({reinterpret_cast<const char*>(data), size});
  return 0;
}
#endif
