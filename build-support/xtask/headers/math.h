#pragma once
float fabsf(float), sqrtf(float);
double fabs(double), sqrt(double);
