#include "src/formats/tflite/vela.h"

#include <cmath>
#include <sstream>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/process.h"
#include "src/base/text.h"
#include "src/formats/tflite/file.h"

namespace quantplan::tflite {
namespace {

namespace fs = std::filesystem;

Names VelaArguments(const std::string& program, const fs::path& model, const fs::path& folder,
                    const Target::Vela& options) {
  return {program,
          model,
          "--accelerator-config=" + options.accelerator_config,
          "--config=" + options.config,
          "--system-config=" + options.system_config,
          "--memory-mode=" + options.memory_mode,
          "--optimise=" + options.optimise,
          "--output-dir=" + folder.string()};
}

// An error comes last, after any warnings or a traceback.
std::string LastLine(const fs::path& log) {
  const std::string text = fs::exists(log) ? ReadFile(log) : "";
  const std::string_view lines = Trim(text);
  if (lines.empty()) return "it gave no reason";
  return std::string(Trim(lines.substr(lines.rfind('\n') + 1)));
}

// Vela's summary is a line of names and a line of values, with no quotes.
MemoryUse::Npu ReadSummary(const fs::path& path) {
  std::istringstream text(ReadFile(path));
  std::string header, row;
  std::getline(std::getline(text, header), row);
  std::istringstream names(header), values(row);
  std::map<std::string, double> figures;
  for (std::string name, value; std::getline(names, name, ',') && std::getline(values, value, ',');)
    figures[std::string(Trim(name))] = std::strtod(value.c_str(), nullptr);
  const auto figure = [&](const std::string& name) {
    if (!figures.contains(name)) throw InputError("its summary has no {}", name);
    return figures.at(name);
  };
  // On a U65 or U85, DRAM takes the place of flash.
  const double flash_kib = figure("on_chip_flash_memory_used") +
                           figure("off_chip_flash_memory_used") + figure("dram_memory_used");
  return {.flash_bytes = std::llround(1024 * flash_kib),
          .sram_bytes = std::llround(1024 * figure("sram_memory_used")),
          .cycles = std::llround(figure("cycles_total")),
          .milliseconds = 1e3 * figure("inference_time")};
}

}  // namespace

std::shared_ptr<Vela> Vela::Find(const Target::Vela& options) {
  const std::optional<fs::path> program = FindProgram("vela");
  return program ? std::make_shared<Vela>(*program, options) : nullptr;
}

const Compiled& Vela::Compile(const std::string& tflite) {
  if (tflite == last_input_) return last_result_;
  const ScratchFolder scratch;
  const fs::path folder = scratch / "out";
  WriteFile(scratch / "model.tflite", tflite);
  if (!RunProgram(VelaArguments(program_, scratch / "model.tflite", folder, options_),
                  scratch / "log"))
    throw InputError("{}", LastLine(scratch / "log"));

  Compiled compiled{
      ReadFile(folder / kVelaFile),
      ReadSummary(folder / std::format("model_summary_{}.csv", options_.system_config))};
  compiled.report.command = VelaCommand(options_);
  const File file = ParseFile(compiled.file);
  for (const Operator& op : file.graphs[0].operators) {
    if (op.custom_name != "ethos-u") compiled.report.cpu_operators.push_back(op.Name());
  }
  last_input_ = tflite;
  last_result_ = std::move(compiled);
  return last_result_;
}

std::string VelaCommand(const Target::Vela& options) {
  return ShellText(VelaArguments("vela", "model.tflite", "vela", options));
}

// Vela's code comes close to the entropy of the integers. It pads a depthwise layer's small
// windows. The constants are from a least-squares fit to what Vela 5.2 made of nine models.
int64_t EstimateCompressedBytes(const Weight& weight, std::span<const int16_t> codes) {
  constexpr double kBitsAboveEntropy = 0.25;
  constexpr double kDepthwisePaddingBits = 4.7;
  std::map<int16_t, double> counts;
  for (const int16_t code : codes) ++counts[code];
  const auto elements = static_cast<double>(weight.elements());
  double bits = kBitsAboveEntropy * elements;
  if (weight.kind == "depthwise") bits += kDepthwisePaddingBits * elements;
  for (const auto& [code, count] : counts) bits += count * std::log2(elements / count);
  return std::llround(bits / 8);
}

}  // namespace quantplan::tflite
