#include "clients/cli/batch_summary.h"

#include <format>
#include <nlohmann/json.hpp>

#include "src/base/json_text.h"
#include "src/base/text.h"
#include "src/report/csv.h"

namespace quantplan::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSummaryFormat = 1;

std::string StatusOf(const Reply& reply) {
  if (reply.status == Cancelled().status) return "cancelled";
  constexpr std::array kByExitCode = {"ok", "failed", "bad_input", "infeasible"};
  return kByExitCode[ExitCodeOf(reply)];
}

Json RowOf(const JobOutcome& outcome) {
  const Json answer = Json::parse(outcome.reply.body);
  const auto at = [&](const std::string& path) {
    return answer.value(Json::json_pointer(path), Json());
  };
  const std::string accuracy =
      at("/accuracy/measured").is_object() ? "/accuracy/measured" : "/accuracy/predicted";
  // Measured, there is one for each output.
  const Json sqnr = at(accuracy + "/sqnr_db");
  Json row = {{"name", outcome.name},
              {"status", StatusOf(outcome.reply)},
              {"skipped", outcome.skipped},
              {"target", at("/target")}};
  for (const Size& size : Sizes()) row[size.total] = at(std::string("/totals/") + size.total);
  row["kl"] = at(accuracy + "/kl");
  row["sqnr_db"] = sqnr.empty() ? Json() : *std::min_element(sqnr.begin(), sqnr.end());
  row["top1"] = at(accuracy + "/top1");
  row["measurement"] = at("/measurement");
  row["seconds"] = std::round(1000 * outcome.seconds) / 1000;
  row["message"] =
      outcome.reply.ok() ? Json(Join(answer.value("warnings", Names{}), " ")) : at("/detail");
  row["file_bytes"] = at("/totals/file_bytes");
  row["latency_ms"] = at("/latency_ms/quantized");
  row["float_latency_ms"] = at("/latency_ms/float");
  row["perplexity"] = at("/accuracy/measured/perplexity");
  row["float_perplexity"] = at("/accuracy/measured/float_perplexity");
  return row;
}

std::string CsvCell(const Json& value) {
  if (!value.is_string()) return value.is_null() ? "" : value.dump();
  return CsvText(value);
}

std::string Csv(const Json& rows) {
  std::string text;
  for (const Json& row : rows) {
    Names keys, cells;
    for (const auto& [key, value] : row.items()) {
      keys.push_back(key);
      cells.push_back(CsvCell(value));
    }
    text += (text.empty() ? Join(keys, ",") + "\n" : "") + Join(cells, ",") + "\n";
  }
  return text;
}

std::string Table(const Json& rows) {
  TextTable table{"Jobs",
                  "llrrrrrrrrl",
                  {{"Job", "Status", "File bytes", "Time ms", "Weight bytes", "Flash bytes",
                    "RAM bytes", "KL", "SQNR dB", "Seconds", "Measurement"}}};
  Names messages;
  int done = 0;
  for (const Json& row : rows) {
    const auto text = [&](const char* key) {
      return row[key].is_null() ? "" : row[key].get<std::string>();
    };
    const auto bytes = [&](const char* key) { return row[key].is_null() ? "" : Grouped(row[key]); };
    const auto number = [&](const char* key) {
      return row[key].is_null() ? "" : std::format("{:.3g}", row[key].get<double>());
    };
    const bool skipped = row["skipped"];
    table.rows.push_back({text("name"), skipped ? "unchanged" : text("status"), bytes("file_bytes"),
                          number("latency_ms"), bytes("weight_bytes"), bytes("flash_bytes"),
                          bytes("ram_bytes"), number("kl"), number("sqnr_db"),
                          skipped ? "" : std::format("{:.1f}", row["seconds"].get<double>()),
                          skipped ? "" : text("measurement")});
    done += text("status") == "ok";
    if (!text("message").empty() && text("status") != "cancelled")
      messages.push_back(text("name") + ": " + text("message"));
  }
  messages.push_back(std::format("{} of {} jobs are done.", done, rows.size()));
  return ToText({{table}, messages});
}

}  // namespace

ExitCode ExitCodeOf(const Reply& reply) {
  if (reply.ok()) return kDone;
  if (reply.status == 400 || reply.status == 413) return kBadInput;
  return Json::parse(reply.body).contains("conflicts") ? kInfeasible : kInternalError;
}

std::string Describe(const JobOutcome& outcome) {
  if (outcome.skipped) return outcome.name + ": unchanged";
  if (outcome.reply.ok()) return std::format("{}: ok, {:.1f} s", outcome.name, outcome.seconds);
  return std::format("{}: {}: {}", outcome.name, StatusOf(outcome.reply),
                     Printable(Json::parse(outcome.reply.body).value("detail", "")));
}

BatchSummary SummarizeBatch(const std::vector<JobOutcome>& outcomes) {
  Json rows = Json::array();
  for (const JobOutcome& outcome : outcomes) rows.push_back(RowOf(outcome));
  return {Table(rows), JsonText(Json{{"format", kSummaryFormat}, {"jobs", rows}}), Csv(rows)};
}

}  // namespace quantplan::cli
