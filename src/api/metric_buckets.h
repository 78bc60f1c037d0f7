#pragma once

#include <cstdint>
#include <vector>

// The histograms' bounds are vLLM's, so that its dashboards and alerts carry over.
namespace estafet::api {

using Buckets = std::vector<double>;

inline Buckets first_token_buckets() {
  return {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75,
          1,     2.5,   5,    7.5,  10,   20,   40,   80,  160,  640, 2560};
}

inline Buckets next_token_buckets() {
  return {0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80};
}

inline Buckets request_time_buckets() {
  return {0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680};
}

inline Buckets transfer_time_buckets() { return {0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 5}; }

inline Buckets post_time_buckets() {
  Buckets buckets = transfer_time_buckets();
  buckets.insert(buckets.begin(), 0.001);
  return buckets;
}

inline Buckets transfer_size_buckets() {
  Buckets buckets;
  for (unsigned exponent = 11; exponent <= 33; exponent += 2) buckets.push_back(uint64_t{1} << exponent);
  return buckets;
}

inline Buckets descriptor_buckets() {
  return {10, 20, 30, 50, 75, 100, 200, 400, 1000, 2000, 4000, 10000, 20000, 50000};
}

// 1, 2, 5, 10, 20, 50... up to `highest`.
inline Buckets count_buckets(int highest) {
  Buckets buckets;
  for (int64_t decade = 1; decade <= highest; decade *= 10) {
    for (const int step : {1, 2, 5}) {
      if (decade * step <= highest) buckets.push_back(decade * step);
    }
  }
  return buckets;
}

}  // namespace estafet::api
