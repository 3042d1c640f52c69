#pragma once
typedef unsigned int GLenum, GLuint;
