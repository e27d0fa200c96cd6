#pragma once

#include <stdexcept>

// Marks what the shared library exports.
#define FUSEJIT_API __attribute__((visibility("default")))

namespace fusejit {

// The base of every error that fusejit reports. After any of them the runtime is still usable.
class FUSEJIT_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A spec, a config file or a setting is invalid. Nothing was compiled.
class FUSEJIT_API ConfigError : public Error {
 public:
  using Error::Error;
};

// A launch's arguments do not fit the op. Nothing was launched.
class FUSEJIT_API ArgumentError : public Error {
 public:
  using Error::Error;
};

// NVRTC is missing, does not know the target, or rejected the source.
class FUSEJIT_API CompileError : public Error {
 public:
  using Error::Error;
};

// A kernel is not cached and may not be compiled, or a prewarm could not store one.
class FUSEJIT_API CacheError : public Error {
 public:
  using Error::Error;
};

// There is no driver or GPU, or a driver call failed.
class FUSEJIT_API DriverError : public Error {
 public:
  using Error::Error;
};

}  // namespace fusejit
