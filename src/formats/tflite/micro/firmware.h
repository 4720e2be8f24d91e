// A model as C++ source, with all that firmware needs to run it in TFLite Micro.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace quantplan::tflite {

// An input or an output.
struct FirmwarePort {
  std::string name;
  std::string layout;  // "NHWC" or empty.
};

// model_data.cc and model_data.h, by name, for the bytes of the file that is flashed. `layouts` may
// name some of the ports. Throws InputError if the file is damaged.
std::map<std::string, std::string> FirmwareFiles(std::string_view tflite, int64_t arena_bytes,
                                                 const std::vector<FirmwarePort>& layouts);

}  // namespace quantplan::tflite
