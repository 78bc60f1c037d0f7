#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "http/event_loop.h"
#include "http/message.h"

namespace estafet::http {

struct RequestRecord;

// The answer to one request: either send(), or begin_stream(), any number of write() and end(). Use it on the loop's
// thread, at once or later. Once it is not open, writing does nothing. Dropping it while open answers 500, or cuts
// the stream.
class Reply {
 public:
  virtual ~Reply() = default;

  virtual void send(Response response) = 0;

  virtual void begin_stream(int status, std::string_view content_type, const Headers& headers) = 0;
  // What is written in one turn of the loop leaves in one packet.
  virtual void write(std::string_view bytes) = 0;
  virtual void end() = 0;
  // Closes the connection, so that the client can tell that the reply is incomplete.
  virtual void abort() = 0;

  // Called at most once, from the loop and never from inside a call on this object, if the client leaves or is dropped
  // before the reply ends, even if that has already happened. Released when the reply ends, so it may own whatever
  // owns the reply.
  virtual void on_client_gone(Task callback) = 0;

  // False once the reply has ended or the client has gone.
  virtual bool is_open() const = 0;
  virtual bool is_streaming() const = 0;

  // For a handler to fill in before the reply ends. Never null: a reply that is not logged gives a new one each time.
  virtual std::shared_ptr<RequestRecord> record() const;

  // Server-sent events.
  void begin_events(const Headers& headers = {});
  void write_event(std::string_view data);
};

using ReplyPtr = std::shared_ptr<Reply>;

// An exception that it throws is answered with error_response().
using Handler = std::function<void(Request request, ReplyPtr reply)>;

// Passes everything on to another reply. A subclass overrides what it changes.
class WrappedReply : public Reply {
 public:
  explicit WrappedReply(ReplyPtr inner) : inner_(std::move(inner)) {}

  void send(Response response) override { inner_->send(std::move(response)); }

  void begin_stream(int status, std::string_view content_type, const Headers& headers) override {
    inner_->begin_stream(status, content_type, headers);
  }

  void write(std::string_view bytes) override { inner_->write(bytes); }
  void end() override { inner_->end(); }
  void abort() override { inner_->abort(); }
  void on_client_gone(Task callback) override { inner_->on_client_gone(std::move(callback)); }
  bool is_open() const override { return inner_->is_open(); }
  bool is_streaming() const override { return inner_->is_streaming(); }
  std::shared_ptr<RequestRecord> record() const override { return inner_->record(); }

 private:
  ReplyPtr inner_;
};

// Gives a request to a handler of this process, with no socket. `done` gets the whole reply, a stream or an exception
// included, exactly once. It may be called before this returns, and from inside the handler.
void call_handler(const Handler& handler, Request request, std::function<void(Response)> done);

// The reply of a route that answers at once.
Response ask_handler(const Handler& handler, Request request);

}  // namespace estafet::http
