#pragma once

#include <string_view>
#include <utility>

#include "http/server.h"

namespace estafet::http {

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

}  // namespace estafet::http
