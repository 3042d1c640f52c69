#pragma once
/* The real class is a 16-bit value with methods, and is only passed by pointer. */
typedef unsigned short __half;
