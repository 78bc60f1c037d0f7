#include "api/background.h"

#include <memory>
#include <optional>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace estafet::api {
namespace {

// Of the bodies that one Background has yet to parse, or that one ThreadPerJob holds.
constexpr size_t kMaxBacklogBytes = size_t{256} << 20U;
constexpr size_t kMaxJobThreads = 256;

std::optional<Error> failure_of(const auto& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    return Error(ErrorKind::kInternal, error.what());
  }
}

}  // namespace

void Background::run(Kind kind, http::Task work, OnDone done) {
  Job job{.kind = kind, .work = std::move(work), .done = std::move(done)};
  if (kind == Kind::kSmall) {
    start(std::move(job));
    return;
  }
  Queue& queue = queue_of(kind);
  queue.waiting.push_back(std::move(job));
  if (!queue.busy) start_next(queue);
}

void Background::read_body(size_t body_bytes, http::Task work, OnDone done) {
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
  loop_.run_in_background([failure, work = std::move(job.work)] { *failure = failure_of(work); },
                          [this, failure, kind = job.kind, done = std::move(job.done)] {
                            if (kind != Kind::kSmall) start_next(queue_of(kind));
                            done(*failure ? &**failure : nullptr);
                          });
}

void Background::start_next(Queue& queue) {
  queue.busy = !queue.waiting.empty();
  if (!queue.busy) return;
  start(std::move(queue.waiting.front()));
  queue.waiting.pop_front();
}

ThreadPerJob::~ThreadPerJob() {
  for (const Job& job : jobs_) *job.abandoned = true;
}

http::Task ThreadPerJob::start(size_t held_bytes, Work work, OnDone done) {
  const Error full(ErrorKind::kOverloaded, overload_message_);
  const auto job = jobs_.insert(jobs_.end(), Job{held_bytes, std::move(work), std::move(done)});
  held_bytes_ += held_bytes;
  http::Task abandon = [abandoned = job->abandoned] { *abandoned = true; };
  if (jobs_.size() > kMaxJobThreads || held_bytes_ > kMaxBacklogBytes) {
    finish(job, &full);
    return abandon;
  }
  try {
    job->thread = std::jthread([this, job] {
      const std::optional<Error> failure = failure_of([&] { job->work(*job->abandoned); });
      loop_.post([this, job, failure] { finish(job, failure ? &*failure : nullptr); });
    });
  } catch (const std::system_error&) {
    finish(job, &full);
  }
  return abandon;
}

void ThreadPerJob::finish(std::list<Job>::iterator job, const std::exception* error) {
  const OnDone done = std::move(job->done);
  held_bytes_ -= job->held_bytes;
  jobs_.erase(job);  // which joins its thread
  done(error);
}

}  // namespace estafet::api
