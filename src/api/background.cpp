#include "api/background.h"

#include <memory>
#include <optional>
#include <utility>

#include "api/request/limits.h"
#include "base/error.h"

namespace estafet::api {

void Background::run(Kind kind, http::Task work, Done done) {
  Job job{.kind = kind, .work = std::move(work), .done = std::move(done)};
  if (kind == Kind::kSmall) {
    start(std::move(job));
    return;
  }
  Lane& lane = lane_of(kind);
  lane.waiting.push_back(std::move(job));
  if (!lane.busy) start_next(lane);
}

void Background::read_body(size_t body_bytes, http::Task work, Done done) {
  constexpr size_t kLargestSmallBody = size_t{64} << 10U;
  constexpr size_t kLargestMediumBody = size_t{1} << 20U;
  Kind kind = body_bytes > kLargestMediumBody ? Kind::kLarge : Kind::kMedium;
  if (body_bytes <= kLargestSmallBody) kind = Kind::kSmall;
  if (kind != Kind::kSmall && unread_bytes_ + body_bytes > kMaxBacklogBytes) {
    const Error full(ErrorKind::kOverloaded, "too many large requests are waiting to be read; retry later");
    return done(&full);
  }
  unread_bytes_ += body_bytes;
  run(kind, std::move(work), [this, body_bytes, done = std::move(done)](const std::exception* error) {
    unread_bytes_ -= body_bytes;
    done(error);
  });
}

void Background::start(Job job) {
  const auto failure = std::make_shared<std::optional<Error>>();
  loop_.run_in_background(
      [failure, work = std::move(job.work)] {
        try {
          work();
        } catch (const Error& error) {
          *failure = error;
        } catch (const std::exception& error) {
          failure->emplace(ErrorKind::kInternal, error.what());
        }
      },
      [this, failure, kind = job.kind, done = std::move(job.done)] {
        if (kind != Kind::kSmall) start_next(lane_of(kind));
        done(*failure ? &**failure : nullptr);
      });
}

void Background::start_next(Lane& lane) {
  lane.busy = !lane.waiting.empty();
  if (!lane.busy) return;
  start(std::move(lane.waiting.front()));
  lane.waiting.pop_front();
}

}  // namespace estafet::api
