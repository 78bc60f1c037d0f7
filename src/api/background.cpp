#include "api/background.h"

#include <memory>
#include <optional>
#include <utility>

#include "base/error.h"

namespace estafet::api {

void Background::run(Size size, http::Task work, Done done) {
  Job job{.size = size, .work = std::move(work), .done = std::move(done)};
  if (size == Size::kSmall) {
    start(std::move(job));
    return;
  }
  Lane& lane = lane_of(size);
  lane.waiting.push_back(std::move(job));
  if (!lane.busy) start_next(lane);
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
      [this, failure, size = job.size, done = std::move(job.done)] {
        if (size != Size::kSmall) start_next(lane_of(size));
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
