// The parameters of a pack that runs on from one line into the next, so that each element may need another.
#pragma once

#include <fusejit/access/operand.cuh>

namespace fusejit::kernels {

template <class C, Role R>
FUSEJIT_DEVICE Real<C> value_of_channel(const Arguments& args, Place<C> place, u32 channel) {
  place.channel = channel;
  return element(load_aligned<TypeOf<C, R>, 1>(Operand<C, R>::address(args, place)), 0);
}

// How many of the pack's elements come before the line that it ends in. It is not positive if the pack has one line.
template <class C>
FUSEJIT_DEVICE int before_last_line(const Arguments& args, const Place<C>& place) {
  const u32 last = divide(place.channel + C::kPack - 1, args.team.line_length);
  return static_cast<int>(last * static_cast<u32>(args.team.line_length.value) - place.channel);
}

// Where each channel is a line. Most packs lie in one or two.
template <class C, Role R>
  requires(SpansChannels<C, R> && C::kView != View::channels_last)
FUSEJIT_DEVICE void load(const Arguments& args, const Place<C>& place, Outputs<C>& values) {
  if (place.count == 0) return;
  const auto channel_of = [&](int i) { return divide(place.channel + i, args.team.line_length); };
  const auto value_of = [&](u32 channel) { return value_of_channel<C, R>(args, place, channel); };
  if (place.most_lines == 1 || (C::kMayFold && args.team.folded_lines == 1)) {
    const Real<C> value = value_of(place.channel);
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) values[i] = value;
    return;
  }

  const u32 last = channel_of(C::kPack - 1);
  if (place.most_lines == 2 || last - channel_of(0) <= 1) {
    const int before_last = before_last_line(args, place);
    const Real<C> first_value = value_of(channel_of(0));
    const Real<C> last_value = value_of(last);
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) values[i] = i < before_last ? first_value : last_value;
  } else if (!C::kMayFold && args.team.line_length.value == 1) {
    const auto pack = load_if_aligned<TypeOf<C, R>, C::kPack>(Operand<C, R>::address(args, place), C::kPack);
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) values[i] = element(pack, i);
  } else {
#pragma unroll
    for (int i = 0; i < C::kPack; ++i) values[i] = value_of(channel_of(i));
  }
}

// In folded pixels, the channels start again at each pixel.
template <class C, Role R>
  requires(SpansChannels<C, R> && C::kView == View::channels_last)
FUSEJIT_DEVICE void load(const Arguments& args, const Place<C>& place, Outputs<C>& values) {
  if (place.count == 0) return;
  const Divisor& channels = args.team.line_length;
#pragma unroll
  for (int i = 0; i < C::kPack; ++i) {
    const u32 column = place.channel + i;
    values[i] =
        value_of_channel<C, R>(args, place, column - divide(column, channels) * static_cast<u32>(channels.value));
  }
}

}  // namespace fusejit::kernels
