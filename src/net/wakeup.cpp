#include "net/wakeup.h"

#include <sys/eventfd.h>

#include "base/error.h"

namespace estafet::net {

Wakeup::Wakeup() : event_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (event_.get() < 0) fail(ErrorKind::kUnavailable, "cannot create an event descriptor: {}", system_error_text());
}

void Wakeup::raise() const { eventfd_write(event_.get(), 1); }

void Wakeup::clear() const {
  eventfd_t count = 0;
  eventfd_read(event_.get(), &count);
}

}  // namespace estafet::net
