#pragma once
typedef int EGLint;
