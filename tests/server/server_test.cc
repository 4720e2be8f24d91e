#include "server/server.h"

#include <doctest/doctest.h>
#include <httplib.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "src/base/errors.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

using Json = nlohmann::json;

struct Service {
  Service() { client.set_read_timeout(120); }
  ~Service() { server.Stop(); }

  httplib::Result Post(const OptionList& parts) {
    httplib::UploadFormDataItems items;
    for (const auto& [name, content] : parts) items.push_back({name, content, "", ""});
    return client.Post("/plan", items);
  }

  Server server{"127.0.0.1", 0, [](const std::string&) {}};
  std::jthread thread{[this] { server.Run(); }};
  httplib::Client client{"127.0.0.1", server.port()};
};

Json ProblemOf(const httplib::Result& response, int status) {
  REQUIRE(response);
  CHECK(response->status == status);
  CHECK(response->get_header_value("Content-Type") == "application/problem+json");
  return Json::parse(response->body);
}

TEST_CASE_FIXTURE(Service, "POST /plan gives the plan that the library does") {
  const Job job = SmallJob();
  const auto files = FilesOf(job.Plan({{"max_weights", "90%"}, {"pin", "*=8"}, {"pin", "down=4"}}));

  const auto from_parts = Post({{"model", job.model},
                                {"calib", ReadFile(job.request.calib.path)},
                                {"max_weights", "90%"},
                                {"pin", "*=8"},
                                {"pin", "down=4"}});
  const auto from_body =
      client.Post("/plan?pin=*%3D8&pin=down%3D4", files.at("profile.json"), "application/json");

  CHECK(from_parts->body == files.at("plan.json"));
  CHECK(Json::parse(from_body->body)["totals"] == Json::parse(files.at("plan.json"))["totals"]);
}

TEST_CASE_FIXTURE(Service, "errors are problem documents that name the cause") {
  const std::string model = SmallNetwork();
  const auto detail = [&](const OptionList& parts) {
    return ProblemOf(Post(parts), 400)["detail"].get<std::string>();
  };

  CHECK(detail({{"model", model.substr(0, 999)}}) == doctest::Contains("truncated"));
  CHECK(detail({{"model", model}, {"max_ram", "lots"}}) == doctest::Contains("'lots'"));
  CHECK(detail({{"model", model}, {"calib", "1,2,3"}}) == doctest::Contains("the part 'calib'"));
  CHECK(detail({{"max_ram", "1"}}) == doctest::Contains("no model"));
  CHECK(ProblemOf(Post({{"model", model}, {"max_weights", "10"}}),
                  422)["conflicts"][0]["nearest"] == 527);
  CHECK(ProblemOf(client.Get("/plan"), 405)["detail"] == "/plan takes POST");
  CHECK_THROWS_AS(Server("127.0.0.1", server.port(), {}), InputError);
}

}  // namespace
}  // namespace quantplan
