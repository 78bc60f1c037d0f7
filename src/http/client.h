#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/json_fwd.h"
#include "base/types.h"
#include "http/event_loop.h"
#include "http/message.h"
#include "http/url.h"

namespace estafet::http {

struct CallOptions {
  // For the whole call.
  std::optional<Duration> timeout;
  // For a body that is collected rather than streamed.
  size_t max_body_bytes = size_t{1} << 30U;
};

enum class CallFailure : uint8_t {
  kNone,
  kUnreachable,  // no connection was made, so the server saw nothing
  kExhausted,    // likewise, but because this process is out of descriptors or buffers
  kTimeout,
  kBroken,  // the connection ended early, or the reply was not HTTP
  kHungUp,  // see Call::hang_up
};

struct CallResult {
  CallFailure failure = CallFailure::kNone;
  // Names the server and the cause, when there is a failure.
  std::string error;
  // The status is 0 if no head arrived. The body is empty if it was streamed.
  Response response{.status = 0};

  bool failed() const { return failure != CallFailure::kNone; }
};

// They run on the loop, never from inside the Call's constructor, and each may destroy the Call.
struct CallHandlers {
  // Optional. Sees the status and headers, and returns true to have the body streamed to on_data, not collected.
  std::function<bool(const Response& head)> on_head;
  std::function<void(std::string_view bytes)> on_data;
  // Called once, last.
  std::function<void(CallResult result)> on_done;
};

// One request, on a connection of its own. Destroying it closes the connection, and no handler runs after that.
class Call {
 public:
  Call() = default;
  // The request's path is appended to the URL's. A body is sent as JSON unless a Content-Type is given.
  Call(EventLoop& loop, const Url& url, const Request& request, CallHandlers handlers, const CallOptions& options = {});
  Call(Call&& other) noexcept = default;
  Call& operator=(Call&& other) noexcept;
  ~Call();

  void cancel();
  // The server sees its client leave, but a reply that it has already sent still arrives. Otherwise ends with kHungUp.
  void hang_up();
  // True until on_done or cancel().
  bool is_running() const;

 private:
  class Connection;
  std::shared_ptr<Connection> connection_;
};

// Blocks, on a loop of its own.
CallResult fetch(const Url& url, const Request& request, const CallOptions& options = {});

// The body of a reply or the data of an event, which may be far larger than a request. Null if it is no JSON object.
Json parse_reply(std::string_view text);

}  // namespace estafet::http
