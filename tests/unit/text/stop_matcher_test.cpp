#include "text/stop_matcher.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace estafet {
namespace {

TEST(StopMatcher, HoldsBackOnlyWhatCouldBecomeAStop) {
  StopMatcher matcher({"</s>", ""}, false);
  EXPECT_EQ(matcher.push("a</"), "a");
  EXPECT_EQ(matcher.push("b><"), "</b>");
  EXPECT_FALSE(matcher.stopped());
  EXPECT_EQ(matcher.finish(), "<");
}

TEST(StopMatcher, MatchSpansPiecesAndEndsInsideOne) {
  StopMatcher matcher({"never", "Question:"}, false);
  EXPECT_EQ(matcher.push("42\nQue"), "42\n");
  EXPECT_EQ(matcher.push("stion"), "");
  EXPECT_EQ(matcher.push(": next"), "");
  ASSERT_TRUE(matcher.stopped());
  EXPECT_EQ(matcher.matched_stop(), "Question:");
  EXPECT_EQ(matcher.push("more"), "");
  EXPECT_EQ(matcher.finish(), "");
}

TEST(StopMatcher, AnIncludedStopEndsTheText) {
  StopMatcher matcher({"END"}, true);
  EXPECT_EQ(matcher.push("the E"), "the E");
  EXPECT_EQ(matcher.push("NDING"), "ND");
  EXPECT_TRUE(matcher.stopped());
}

TEST(StopMatcher, AMatchCountsIfItEndsWhileArmed) {
  StopMatcher matcher({"ab"}, false);
  EXPECT_EQ(matcher.push("abxa", false), "abx");
  EXPECT_FALSE(matcher.stopped());
  EXPECT_EQ(matcher.push("b"), "");
  EXPECT_TRUE(matcher.stopped());
}

TEST(StopMatcher, CharactersWithACommonFirstByteStayWhole) {
  StopMatcher matcher({"éé"}, false);
  EXPECT_EQ(matcher.push("è"), "è");
  EXPECT_EQ(matcher.push("é"), "");
  EXPECT_EQ(matcher.push("è"), "éè");
}

TEST(StopMatcher, SlidesAlongALongNearMatch) {
  const std::string run(100'000, 'a');
  StopMatcher matcher({run + "b"}, false);
  std::string sent;
  for (size_t count = 0; count < 2 * run.size(); ++count) sent += matcher.push("a");
  sent += matcher.push("b");
  EXPECT_TRUE(matcher.stopped());
  EXPECT_EQ(sent, run);
}

// The longest prefix of a stop string that ends `text`: a whole one, or else a proper one.
size_t longest_stop_ending(std::string_view text, const std::vector<std::string>& stops, bool whole) {
  size_t longest = 0;
  for (const std::string& stop : stops) {
    for (size_t length = 1; length <= stop.size(); ++length) {
      if ((length == stop.size()) == whole && text.ends_with(stop.substr(0, length))) {
        longest = std::max(longest, length);
      }
    }
  }
  return longest;
}

TEST(StopMatcher, AgreesWithAPlainSearch) {
  std::mt19937 random(1);
  const auto letters = [&](size_t count) {
    std::string text;
    while (text.size() < count) text += "aab"[random() % 3];
    return text;
  };
  for (int trial = 0; trial < 1000; ++trial) {
    const std::vector<std::string> stops = {letters(2 + random() % 6), letters(2 + random() % 6)};
    const int first_armed = static_cast<int>(random() % 8);
    StopMatcher matcher(stops, false);
    std::string text;
    std::string sent;
    size_t matched = 0;
    for (int index = 0; index < 16 && matched == 0; ++index) {
      const std::string piece = letters(random() % 4);
      sent += matcher.push(piece, index >= first_armed);
      for (size_t at = 0; at < piece.size() && matched == 0; ++at) {
        text += piece[at];
        if (index >= first_armed) matched = longest_stop_ending(text, stops, true);
      }
      const size_t withheld = matched > 0 ? matched : longest_stop_ending(text, stops, false);
      ASSERT_EQ(matcher.stopped(), matched > 0) << "trial " << trial;
      ASSERT_EQ(sent, text.substr(0, text.size() - withheld)) << "trial " << trial;
    }
  }
}

}  // namespace
}  // namespace estafet
