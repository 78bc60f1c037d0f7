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
  large_jobs_.push_back(std::move(job));
  if (!large_job_running_) start_next_large_job();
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
        if (size == Size::kLarge) start_next_large_job();
        done(*failure ? &**failure : nullptr);
      });
}

void Background::start_next_large_job() {
  large_job_running_ = !large_jobs_.empty();
  if (!large_job_running_) return;
  start(std::move(large_jobs_.front()));
  large_jobs_.pop_front();
}

}  // namespace estafet::api
