#include "http/sse.h"

#include <gmock/gmock.h>

#include <string>
#include <utility>
#include <vector>

#include "base/error.h"

namespace estafet::http {
namespace {

using testing::ElementsAre;

TEST(Sse, ReadsTheSameEventsWhereverTheBytesAreCut) {
  const std::string stream = ": ping\n\nevent: x\r\ndata: a\r\ndata:b\r\n\r\n" + format_event(" c\r\nd") + "data: cut";
  for (size_t cut = 0; cut <= stream.size(); ++cut) {
    SseParser parser;
    std::vector<std::string> events = parser.feed(stream.substr(0, cut));
    for (std::string& event : parser.feed(stream.substr(cut))) events.push_back(std::move(event));
    EXPECT_THAT(events, ElementsAre("a\nb", " c\nd")) << cut;
  }
  EXPECT_THROW(SseParser(8).feed("data: too long"), Error);
}

}  // namespace
}  // namespace estafet::http
