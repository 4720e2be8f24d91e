// Arm's compiler for the Ethos-U, which turns a quantized .tflite file into the one that is
// flashed.
#pragma once

#include <filesystem>
#include <span>

#include "src/plan/plan.h"

namespace quantplan::tflite {

inline constexpr const char* kVelaFile = "model_vela.tflite";

struct Compiled {
  std::string file;
  MemoryUse::Npu report;
};

class Vela {
 public:
  // Null unless `vela` is on the PATH.
  static std::shared_ptr<Vela> Find(const Target::Vela& options);

  Vela(std::filesystem::path program, Target::Vela options)
      : program_(std::move(program)), options_(std::move(options)) {}

  [[nodiscard]] const std::filesystem::path& program() const { return program_; }

  // The last result is remembered. Throws InputError, with what Vela said, if it fails.
  const Compiled& Compile(const std::string& tflite);

 private:
  std::filesystem::path program_;
  Target::Vela options_;
  std::string last_input_;
  Compiled last_result_;
};

// What compiles model.tflite in the current folder into vela/, as it is typed.
std::string VelaCommand(const Target::Vela& options);

// About what Vela compresses a weight's integers to.
int64_t EstimateCompressedBytes(const Weight& weight, std::span<const int16_t> codes);

}  // namespace quantplan::tflite
