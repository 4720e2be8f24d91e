// HTTP's rules for how a body travels: its codings on the way in, and its ranges on the way out.
#pragma once

#include <httplib.h>

#include <optional>

#include "server/reply.h"

namespace quantplan {

// A refusal that names the coding, if the body has one that this server cannot undo. Otherwise the
// request's headers are respelled as the library needs them.
std::optional<Reply> CheckCodings(httplib::Request& request);

// Puts the reply in the response. Of a file, only the ranges that the request asks for are sent.
void Send(Reply reply, httplib::Request& request, httplib::Response& response);

}  // namespace quantplan
