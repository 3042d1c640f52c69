#pragma once
/* The headers include this, but use none of it in a declaration. */
