#pragma once

#include <cstddef>
#include <utility>

#include "api/compilations.h"
#include "api/request/limits.h"
#include "base/error.h"

namespace estafet::api {

// Gives each request with images a thread of its own, so that no other request waits while they are fetched and
// decoded. Use it as Compilations.
class ImageThreads {
 public:
  explicit ImageThreads(http::EventLoop& loop) : threads_(loop) {}

  // Returns a task that abandons the work. If too much is waiting, it calls `done` at once, with kOverloaded.
  http::Task start(size_t body_bytes, Compilations::Work work, Background::Done done) {
    if (requests_ == kMaxCompilingGrammars || bytes_ + body_bytes > kMaxBacklogBytes) {
      const Error full(ErrorKind::kOverloaded, "too many requests with images are being read; retry later");
      done(&full);
      return [] {};
    }
    ++requests_;
    bytes_ += body_bytes;
    return threads_.start(std::move(work), [this, body_bytes, done = std::move(done)](const std::exception* error) {
      --requests_;
      bytes_ -= body_bytes;
      done(error);
    });
  }

 private:
  Compilations threads_;
  size_t requests_ = 0;
  size_t bytes_ = 0;
};

}  // namespace estafet::api
