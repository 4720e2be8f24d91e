#include "server/openapi.h"

#include <nlohmann/json.hpp>

#include "server/assets.h"
#include "server/task.h"
#include "src/base/json_text.h"

namespace quantplan {
namespace {

using Json = nlohmann::ordered_json;

Json Operation(const TaskKind& kind, Json operation) {
  const Json text = {{"type", "string"}};
  const Json bytes = {{"type", "string"}, {"format", "binary"}};
  operation["operationId"] = kind.name;
  operation["summary"] = kind.summary;
  Json form = {{"type", "object"}, {"required", Json::array({kind.file_parts[0]})}};
  for (const std::string& part : kind.file_parts) form["properties"][part] = bytes;
  for (const FieldHelp& field : kind.fields) {
    Json schema = field.repeats ? Json{{"type", "array"}, {"items", text}} : text;
    operation["parameters"].push_back(
        {{"name", field.name}, {"in", "query"}, {"description", field.help}, {"schema", schema}});
    schema["description"] = field.help;
    form["properties"][field.name] = schema;
  }
  Json& bodies = operation["requestBody"]["content"];
  bodies["multipart/form-data"]["schema"] = form;
  bodies["application/octet-stream"]["schema"] = bytes;
  operation["responses"]["200"]["$ref"] = "#/components/responses/" + kind.name;
  return operation;
}

}  // namespace

std::string OpenApiDocument() {
  Json document = Json::parse(OpenApiOutline());
  document["info"]["version"] = Version();
  for (const TaskKind& kind : TaskKinds())
    document["paths"]["/" + kind.name]["post"] = Operation(kind, document["x-task-operation"]);
  document.erase("x-task-operation");
  return JsonText(document);
}

}  // namespace quantplan
