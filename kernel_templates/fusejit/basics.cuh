// The little of a standard library that the templates need: NVRTC ships none.
#pragma once

namespace fusejit::kernels {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

inline constexpr int kWarp = 32;
inline constexpr int kCacheLineBytes = 128;
inline constexpr double kLog2E = 1.4426950408889634;

template <class T, int N>
struct Array {
  T items[N];

  constexpr T& operator[](int i) { return items[i]; }
  constexpr const T& operator[](int i) const { return items[i]; }
};

template <class A, class B>
struct Sameness;
template <class A>
struct Sameness<A, A> {
  using Holds = A;
};
template <class A, class B>
concept Same = requires { typename Sameness<A, B>::Holds; };

template <bool First, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool First, class A, class B>
using Choose = typename Choice<First, A, B>::Type;

template <class T>
constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

constexpr int next_power_of_two(int n) { return n <= 1 ? 1 : 2 * next_power_of_two((n + 1) / 2); }

}  // namespace fusejit::kernels
