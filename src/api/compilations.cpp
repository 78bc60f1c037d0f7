#include "api/compilations.h"

#include <optional>
#include <system_error>
#include <utility>

#include "api/request/limits.h"
#include "base/error.h"

namespace estafet::api {

Compilations::~Compilations() {
  for (const Job& job : jobs_) *job.abandoned = true;
}

http::Task Compilations::start(Work work, Background::Done done) {
  const auto job = jobs_.insert(jobs_.end(), {.work = std::move(work), .done = std::move(done)});
  const auto end = [this, job](std::optional<Error> failure) {
    loop_.post([this, job, failure = std::move(failure)] {
      if (job->thread.joinable()) job->thread.join();
      const Background::Done report = std::move(job->done);
      jobs_.erase(job);
      report(failure ? &*failure : nullptr);
    });
  };
  const auto run = [job, end] {
    try {
      job->work(*job->abandoned);
      end(std::nullopt);
    } catch (const Error& error) {
      end(error);
    } catch (const std::exception& error) {
      end(Error(ErrorKind::kInternal, error.what()));
    }
  };
  const Error full(ErrorKind::kOverloaded, "too many grammars are being compiled; retry later");
  try {
    if (jobs_.size() > kMaxCompilingGrammars) {
      end(full);
    } else {
      job->thread = std::jthread(run);
    }
  } catch (const std::system_error&) {
    end(full);
  }
  return [abandoned = job->abandoned] { *abandoned = true; };
}

}  // namespace estafet::api
