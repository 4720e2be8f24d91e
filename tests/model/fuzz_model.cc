// A libFuzzer target for the readers of ONNX files, profiles and targets.
#include <cstdint>

#include "src/base/errors.h"
#include "src/formats/onnx/onnx.h"
#include "src/profile/profile.h"

namespace {

template <typename Read>
void ReadOrRefuse(Read read) try {
  read();
} catch (const quantplan::InputError&) {
  return;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quantplan;
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  if (LooksLikeProfile(bytes)) {
    ReadOrRefuse([&] { WriteTarget(ReadTarget(bytes)); });
    ReadOrRefuse([&] { WriteProfile(ReadProfile(bytes)); });
  } else {
    ReadOrRefuse([&] { WriteOnnx(ReadOnnx(bytes)); });
  }
  return 0;
}
