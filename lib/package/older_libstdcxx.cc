// GCC 13 and 14 began to emit calls to two functions that older copies of libstdc++ lack. With weak
// definitions of them, an archive built by a new GCC links on a system whose own compiler is
// GCC 12.
#include <cxxabi.h>

#include <exception>
#include <string>

#if _GLIBCXX_RELEASE >= 13
template void std::string::_M_replace_cold(char*, std::size_t, const char*, std::size_t,
                                           std::size_t);
#endif

#if __GNUC__ >= 14
extern "C" [[gnu::weak, noreturn]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}
#endif
