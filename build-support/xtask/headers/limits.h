#pragma once
#define INT_MIN (-2147483647 - 1)
