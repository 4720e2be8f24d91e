#include "server/transfer.h"

#include <format>
#include <sstream>

#include "src/base/text.h"

namespace quantplan {
namespace {

// The codings that a header lists, in lower case and without "identity", which changes nothing.
std::vector<std::string> CodingsIn(const httplib::Request& request, const std::string& header) {
  std::vector<std::string> codings;
  for (size_t i = 0; i < request.get_header_value_count(header); ++i) {
    std::istringstream list(LowerCase(request.get_header_value(header, "", i)));
    for (std::string item; std::getline(list, item, ',');) {
      const std::string_view coding = Trim(item);
      if (!coding.empty() && coding != "identity") codings.emplace_back(coding);
    }
  }
  return codings;
}

// Makes the reply to a request for a file whole, partial or a refusal (RFC 9110, section 14).
Reply SelectRanges(Reply reply, httplib::Request& request) {
  // If the file has just been deleted, the library answers 404.
  std::error_code gone;
  const auto size = static_cast<ssize_t>(file_size(reply.file, gone));
  const auto written = last_write_time(reply.file, gone).time_since_epoch().count();
  const std::string tag = std::format("\"{:x}-{:x}\"", size, static_cast<uint64_t>(written));
  reply.headers["Accept-Ranges"] = "bytes";
  reply.headers["ETag"] = tag;
  const bool is_same_file = request.get_header_value("If-Range", tag.c_str()) == tag;
  if (gone || request.method != "GET" || request.ranges.empty() || !is_same_file) return reply;

  // The library holds the last n bytes as the range (-1, n), and refuses an n beyond the size.
  for (auto& [first, last] : request.ranges) {
    if (first == -1) last = std::min(last, size);
  }
  std::erase_if(request.ranges, [&](const httplib::Range& range) { return range.first >= size; });
  if (request.ranges.empty()) {
    reply = Problem(416, std::format("the range lies beyond the file's {} bytes", size));
    reply.headers["Content-Range"] = std::format("bytes */{}", size);
    return reply;
  }
  reply.status = 206;
  return reply;
}

}  // namespace

std::optional<Reply> CheckCodings(httplib::Request& request) {
  const std::string transfer = Join(CodingsIn(request, "Transfer-Encoding"));
  if (!transfer.empty() && transfer != "chunked") {
    return Problem(501, std::format("this server does not read the Transfer-Encoding '{}': send "
                                    "the body as it is, or chunked",
                                    transfer));
  }
  const std::string content = Join(CodingsIn(request, "Content-Encoding"));
  if (!content.empty() && content != "zstd") {
    Reply refusal = Problem(415, std::format("this server does not read the Content-Encoding '{}': "
                                             "send the body as it is, or in zstd",
                                             content));
    refusal.headers["Accept-Encoding"] = "zstd";
    return refusal;
  }
  request.headers.erase("Content-Encoding");
  if (!content.empty()) request.set_header("Content-Encoding", content);
  return std::nullopt;
}

void Send(Reply reply, httplib::Request& request, httplib::Response& response) {
  if (!reply.file.empty()) reply = SelectRanges(std::move(reply), request);
  // The library applies any range that is left, whatever the status.
  if (reply.status != 206) request.ranges.clear();
  response.status = reply.status;
  for (const auto& [name, value] : reply.headers) {
    response.headers.erase(name);
    response.set_header(name, value);
  }
  if (!reply.file.empty()) {
    response.set_file_content(reply.file, reply.content_type);
  } else if (!reply.body.empty()) {
    response.set_content(std::move(reply.body), reply.content_type);
  }
}

}  // namespace quantplan
