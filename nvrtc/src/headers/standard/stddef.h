// NVRTC has `size_t`, `ptrdiff_t` and NULL built in.
#pragma once

#ifndef offsetof
// NVRTC lacks `__builtin_offsetof`. Its front end folds this form to a constant.
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#endif
