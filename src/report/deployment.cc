#include "src/report/deployment.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "src/base/text.h"

namespace quantplan {
namespace {

nlohmann::ordered_json PartsJson(const MemoryUse::Parts& parts) {
  nlohmann::ordered_json json;
  for (const auto& [part, bytes] : parts) json[part] = bytes;
  return json;
}

nlohmann::ordered_json PortJson(const PortPlan& port) {
  nlohmann::ordered_json json = {{"name", port.name},
                                 {"shape", port.shape},
                                 {"layout", port.transposed ? "NHWC" : "source"},
                                 {"dtype", NameOf(port.type)}};
  if (port.scale > 0) json.update({{"scale", port.scale}, {"zero_point", port.zero_point}});
  return json;
}

TextTable MemoryTable(const MemoryUse& memory, const Amounts& totals) {
  TextTable table{"Memory", "llrr", {{"Memory", "Holds", "Bytes", "Share"}}};
  const auto add = [&](std::string label, const MemoryUse::Parts& parts, double total) {
    for (auto [part, bytes] : parts) {
      if (bytes == 0) continue;
      std::ranges::replace(part, '_', ' ');
      const auto amount = static_cast<double>(bytes);
      table.rows.push_back(
          {std::exchange(label, ""), part, Grouped(amount), Percent(amount / total)});
    }
  };
  add("Flash", memory.flash, totals.at(kFlash));
  add("Arena", memory.ram, totals.at(kRam));
  return table;
}

TextTable PortTable(const std::vector<PortPlan>& ports) {
  TextTable table{"Inputs and outputs",
                  "lllllll",
                  {{"model.tflite", "Name", "Shape", "Layout", "Type", "Scale", "Zero point"}}};
  for (const PortPlan& port : ports) {
    Names row = {port.is_input ? "Input" : "Output",
                 port.name,
                 ShapeText(port.shape),
                 port.transposed ? "NHWC, from NCHW" : "as the source",
                 NameOf(port.type),
                 "",
                 ""};
    if (port.scale > 0) {
      row[5] = std::format("{}", port.scale);
      row[6] = std::to_string(port.zero_point);
    }
    table.rows.push_back(std::move(row));
  }
  return table;
}

void DescribeNpu(const MemoryUse::Npu& npu, Names& sentences) {
  const auto grouped = [](int64_t number) { return Grouped(static_cast<double>(number)); };
  sentences.push_back(std::format(
      "Vela counts {} bytes of flash, {} of SRAM, and {} cycles ({:.3g} ms) on the NPU.",
      grouped(npu.flash_bytes), grouped(npu.sram_bytes), grouped(npu.cycles), npu.milliseconds));
  const Names& left = npu.cpu_operators;
  if (left.empty()) {
    sentences.emplace_back("It leaves no operator on the CPU.");
  } else {
    sentences.push_back(
        std::format("It leaves {} on the CPU, whose time is not counted: {}.",
                    left.size() == 1 ? "1 operator" : std::format("{} operators", left.size()),
                    Join(std::set(left.begin(), left.end()))));
  }
  sentences.push_back("To reproduce that, in the plan's folder: " + npu.command);
}

}  // namespace

void AddDeployment(const Structure& structure, const Plan& plan, nlohmann::ordered_json& json) {
  for (const PortPlan& port : plan.ports)
    json[port.is_input ? "inputs" : "outputs"].push_back(PortJson(port));
  if (!structure.on_microcontroller()) return;
  json["memory"] = {{"kind", plan.memory ? "exact" : "estimate"}};
  if (!plan.memory) return;
  json["memory"]["flash"] = PartsJson(plan.memory->flash);
  json["memory"]["ram"] = PartsJson(plan.memory->ram);
  if (const auto& npu = plan.memory->npu) {
    json["vela"] = {{"flash_bytes", npu->flash_bytes},
                    {"sram_bytes", npu->sram_bytes},
                    {"cycles", npu->cycles},
                    {"milliseconds", npu->milliseconds},
                    {"cpu_operators", npu->cpu_operators},
                    {"command", npu->command}};
  }
}

void AddDeployment(const Plan& plan, Summary& summary) {
  if (plan.memory) summary.tables.push_back(MemoryTable(*plan.memory, plan.totals));
  if (!plan.ports.empty()) summary.tables.push_back(PortTable(plan.ports));
  if (plan.memory && plan.memory->npu) DescribeNpu(*plan.memory->npu, summary.sentences);
}

}  // namespace quantplan
