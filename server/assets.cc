#include "server/assets.h"

namespace quantplan {
namespace {

constexpr unsigned char kIndex[] = {
#embed "page/index.html"
};
constexpr unsigned char kPageScript[] = {
#embed "page/page.js"
};
constexpr unsigned char kApiScript[] = {
#embed "page/api.js"
};
constexpr unsigned char kPageStyle[] = {
#embed "../src/report/report.css"
    ,
#embed "page/page.css"
};
constexpr unsigned char kExampleModel[] = {
#embed "../examples/fashion/model.onnx"
};
constexpr unsigned char kExampleSamples[] = {
#embed "../examples/fashion/calib.npy"
};
constexpr unsigned char kOpenApi[] = {
#embed "openapi.json"
};

template <size_t kSize>
std::string_view View(const unsigned char (&bytes)[kSize]) {
  return {reinterpret_cast<const char*>(bytes), kSize};
}

}  // namespace

std::map<std::string, std::string_view> PageFiles() {
  return {{"index.html", View(kIndex)},
          {"page.js", View(kPageScript)},
          {"api.js", View(kApiScript)},
          {"page.css", View(kPageStyle)},
          {"example/model.onnx", View(kExampleModel)},
          {"example/calib.npy", View(kExampleSamples)}};
}

std::string_view OpenApiOutline() { return View(kOpenApi); }

const char* Version() { return QUANTPLAN_VERSION; }

}  // namespace quantplan
