// What reductions keep in shared and scratch memory, for which the host must leave room. reduce.cuh has their
// arithmetic.
#pragma once

#include <fusejit/basics.cuh>

namespace fusejit::kernels {

// A part sums up some of the values that are being reduced. One of all zeros is empty.

// Sums of (value - center) and its square. The center starts as one of the values and follows their
// mean, so a large mean cancels nothing, and a constant input has exactly zero variance.
template <class Real>
struct alignas(16) Moments {
  Real center;
  Real count;
  Real sum;
  Real squares;
};

template <class Real>
struct Squares {
  Real squares;
};

// The largest magnitude, or NaN if one of the values is.
template <class Real>
struct Peak {
  Real amax;
};

// A row schedule's slots have room for any part.
template <class Real>
using LargestPart = Moments<Real>;

// A normalizer is a norm's finished reduction. Each form has only what it needs, since tiles and short groups read
// one from shared memory for every few elements.

template <class Real>
struct Scaling {
  Real factor;
};

template <class Real>
struct alignas(2 * sizeof(Real)) Standardizing {
  Real factor;
  Real mean;
};

template <class Real>
struct alignas(16) FinelyStandardizing {
  Real factor;
  Real mean;
  Real mean_remainder;  // what rounding took from the mean, which a narrow spread magnifies
};

// `fine_layer` is for inputs or results that are as precise as the arithmetic.
enum class Norm : u8 { layer, fine_layer, rms, l2, l2_clamp };

consteval bool subtracts_mean(Norm norm) { return norm == Norm::layer || norm == Norm::fine_layer; }

template <class Real, Norm Kind>
using NormPart = Choose<subtracts_mean(Kind), Moments<Real>, Squares<Real>>;

template <class Real, Norm Kind>
using Normalizer = Choose<Kind == Norm::fine_layer, FinelyStandardizing<Real>,
                          Choose<subtracts_mean(Kind), Standardizing<Real>, Scaling<Real>>>;

}  // namespace fusejit::kernels
